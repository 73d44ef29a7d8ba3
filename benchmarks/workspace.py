"""Times the steps and forks of a workspace, and counts the bytes that its snapshots add to the journal."""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from misstep.environments.opened import OpenEnvironment, opened
from misstep.environments.workspace.environment import Workspaces
from misstep.episodes.snapshots import Snapshots
from misstep.models.journalling import Outbox
from misstep.recipe.domains import DomainSpec
from misstep.records import TaskView
from misstep.tasks.exposure import task_file
from misstep.tasks.source import load_tasks

FILE_BYTES = 4000


class Timer:
    """CPU is that of this process and of the sandboxes that it has waited for."""

    def __init__(self) -> None:
        self.walls: list[float] = []
        self.cpu = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        yield
        self.walls.append(time.perf_counter() - wall)
        self.cpu += sum(os.times()[:4]) - cpu

    def __str__(self) -> str:
        wall, cpu = statistics.median(self.walls), self.cpu / len(self.walls)
        return f"{wall * 1000:.0f} ms, {cpu * 1000:.0f} ms of CPU"


def path_of(number: int) -> str:
    return f"package{number // 30}/module{number}.py"


def write_task(folder: Path, count: int) -> None:
    draw = random.Random(0)
    texts = {f"environment/{path_of(n)}": draw.randbytes(FILE_BYTES // 2).hex() for n in range(count)}
    for path, text in (texts | {"instruction.md": "Edit the files.", "tests/test.sh": "true"}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def stored(outbox: Outbox) -> int:
    return sum(map(len, outbox.batch.blobs.values()))


async def measure(folder: Path, overlay: bool, count: int, steps: int, edited: int) -> None:
    spec = DomainSpec(tasks={"harbor": "task"}, environment={"kind": "workspace", "overlay": overlay})
    tasks, workspaces = (
        load_tasks(spec.tasks, folder, 0).tasks,
        Workspaces(spec, folder, task_file(spec, folder)),
    )
    workspaces.check(tasks)
    outbox, draw = Outbox(), random.Random(1)
    commands, saves, forks, firsts = Timer(), Timer(), Timer(), Timer()

    def episode() -> AbstractAsyncContextManager[OpenEnvironment]:
        return opened(SimpleNamespace(name="workspace", open=workspaces.open), TaskView.of(tasks[0]), 600)

    async with episode() as run:
        snapshots = Snapshots(run, outbox, recording=True)
        await snapshots.start(None, True, True)
        names, opening = [], stored(outbox)
        for step in range(steps):
            paths = " ".join(map(path_of, draw.sample(range(count), edited)))
            with commands.timing():
                await asyncio.to_thread(run.env.run, f"for f in {paths}; do echo {step} >> $f; done")
            with saves.timing():
                names.append(await snapshots.take())
                await snapshots.diff()
        expected = await asyncio.to_thread(run.env.run, "cat */* | cksum")
    for name in names[::-5]:
        async with AsyncExitStack() as held:
            with firsts.timing():
                with forks.timing():
                    fork = await held.enter_async_context(episode())
                    assert await Snapshots(fork, outbox, recording=False).restore(name)
                    # A workspace puts off writing its files until a command needs them.
                    await fork.do(fork.env._write_restored, "restore")
                await asyncio.to_thread(fork.env.run, "true")
            if name == names[-1]:
                assert await asyncio.to_thread(fork.env.run, "cat */* | cksum") == expected
    print(
        f"overlay {overlay}, {edited} edited a step: {(stored(outbox) - opening) / steps:,.0f} bytes a step"
    )
    print(f"  opening snapshot {opening:,} bytes\n  command {commands}\n  snapshot and diff {saves}")
    print(f"  fork {forks}\n  fork and its first command {firsts}", *workspaces.warnings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1500)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--edited", type=int, nargs="+", default=[1, 10], help="files that a step changes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_task(Path(folder, "task"), arguments.files)
        for overlay in (True, False):
            for edited in arguments.edited:
                asyncio.run(measure(Path(folder), overlay, arguments.files, arguments.steps, edited))


if __name__ == "__main__":
    main()
