"""Runs a schedule under the real daemon while things go wrong, and compares its rows with a clean build's.

    python benchmarks/soak.py [--ticks 30] [--keep DIR]

A tick comes each minute, builds a batch and publishes it to a stand-in for the Hub. One that finds the last
still running is skipped, and does not count. The model is the tests' scripted one.
"""

import argparse
import json
import math
import queue
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from meter import proportional_memory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from misstep.pipelines.instance import open_instance
from misstep.release.release import Release
from misstep.validators.files import check_files
from support import sums
from support.cli import contents, manifest, misstep, write_recipe
from support.hub import Hub
from support.processes import free_port, started
from support.server import ScriptedServer, error

BATCH, ADDED_TASKS, ADDED_FROM = 8, 24, 5000
CALLS_A_SECOND, OUTAGE_SECONDS, STALLED_SECONDS = 10, 100, 900
CRASHING, HANGING = "083", "156"
EVENTS = {
    1: "kill_everything",
    6: "kill_worker",
    7: "kill_run",
    8: "limit_rate",
    14: "add_domain",
    16: "stop_server",
    22: "kill_run",
}
"""What happens when the first call of each batch arrives."""
GRADER = f"""
import os, time

def grade(task, answer):
    if os.environ.get("SOAK_BAD_TASKS") and task.id == "{CRASHING}":
        os.abort()
    if os.environ.get("SOAK_BAD_TASKS") and task.id == "{HANGING}":
        time.sleep(10**6)
    return answer.rstrip(".").endswith(task.answer)
"""


class Model:
    """Says when each batch begins, and limits the rate for one of them."""

    def __init__(self) -> None:
        self.begun: queue.Queue[int] = queue.Queue()
        self.batch, self.limited, self.refused = -1, -1, 0
        self._answered: deque[float] = deque([0.0], maxlen=CALLS_A_SECOND)

    def __call__(self, body: dict[str, Any]) -> Any:
        asked = re.search(r"crates of (\d+) plums", str(body["messages"]))
        if asked and (task := int(asked[1]) - 11) < ADDED_FROM and task // BATCH > self.batch:
            self.batch = task // BATCH
            self.begun.put(self.batch)
        if self.batch == self.limited and time.monotonic() - self._answered[0] < 1:
            self.refused += 1
            return error(429, "Rate limit reached")
        self._answered.append(time.monotonic())
        reply = sums.script(body)
        # A word that only injected steps have is a marker, for which a release is rightly refused.
        if reply[:8] == "Multiply" and "subtract" in reply and body["seed"] % 3 == 0:
            return reply.replace("Multiply", "Divide")
        return reply


class Soak:
    def __init__(self, folder: Path, ticks: int, hub: Hub, held: ExitStack) -> None:
        self.folder, self.out, self.ticks, self.hub, self._held = folder, folder / "out", ticks, hub, held
        self.model = Model()
        self.memory: dict[int, list[float]] = defaultdict(list)
        self._serve(free_port())
        (folder / "mine.py").write_text(GRADER)
        self.recipe = write_recipe(
            folder,
            self.server.url,
            ticks * BATCH,
            {"concurrency": 16},
            {"team": "math", "grader": "mine:grade", "timeout": 5},
            batch_size=BATCH,
            schedule="* * * * *",
            publish={"repo": "org/soak"},
        )

    def run(self) -> None:
        self._start()
        moved = time.monotonic()
        while not self._finished():
            with suppress(queue.Empty):
                batch, moved = self.model.begun.get(timeout=3), time.monotonic()
                print(f"{time.strftime('%X')} tick {batch + 1} {EVENTS.get(batch, '')}", flush=True)
                if batch in EVENTS:
                    getattr(self, EVENTS[batch])()
            assert time.monotonic() - moved < STALLED_SECONDS, "the schedule has stalled"
            self.server.requests.clear()
            self.memory[self.model.batch].append(sum(map(proportional_memory, self.ui.family())) / 2**20)
        _kill(self.ui.family())

    def kill_everything(self) -> None:
        _kill(self.ui.family())
        self._start()

    def kill_worker(self) -> None:
        assert _kill(self._named("ray::Worker"))

    def kill_run(self) -> None:
        assert _kill(parent for raylet in self._named("raylet") if (parent := raylet.parent()))

    def limit_rate(self) -> None:
        self.model.limited = self.model.batch

    def add_domain(self) -> None:
        sums.write_tasks(self.folder / "more.jsonl", ADDED_TASKS, start=ADDED_FROM)
        recipe = json.loads(self.recipe.read_text())
        recipe["domains"]["more"] = {"tasks": {"path": "more.jsonl", "licence": "CC0-1.0"}, "team": "math"}
        self.recipe.write_text(json.dumps(recipe))

    def stop_server(self) -> None:
        self._serving.close()
        time.sleep(OUTAGE_SECONDS)
        self._serve(self.server.port)

    def _serve(self, port: int) -> None:
        self._serving = self._held.enter_context(ExitStack())
        self.server = self._serving.enter_context(ScriptedServer(self.model, latency=0.1, port=port))

    def _start(self) -> None:
        env = self.hub.env(self.folder / "hf") | {"SOAK_BAD_TASKS": "1"}
        command = ("ui", self.recipe, "--out", self.out, "--port", free_port())
        self.ui = self._held.enter_context(started(*command, log=self.folder / "log", env=env))

    def _named(self, prefix: str) -> list[psutil.Process]:
        found = []
        for process in self.ui.family():
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()[:1]).rpartition("/")[2].startswith(prefix)
        return found

    def _finished(self) -> bool:
        if self.model.batch < self.ticks - 1 or not self.hub.history:
            return False
        latest = manifest(self.out / "latest")
        return latest["domains"]["sums"]["tasks"] == self.ticks * BATCH and latest["release"] in self.hub.tags


def _kill(processes: Iterable[psutil.Process]) -> int:
    found = list(processes)
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return len(found)


def broken_releases(hub: Hub) -> tuple[int, int]:
    """How many states of the Hub's main branch were broken, and how many there were."""
    states, broken = [files for files in hub.history if files.keys() - {".gitattributes"}], 0
    for files in states:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in files.items():
                (path := Path(scratch) / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            broken += bool(check_files(Release.open(Path(scratch))))
    return broken, len(states)


def rows_of_good_tasks(release: Path) -> dict[str, list[str]]:
    """`prefixes` is balanced within each batch, so there the rest of a bad task's batch is left out too."""
    tables, batches = contents(release), {int(task) // BATCH for task in (CRASHING, HANGING)}
    runs = [row for config in ("failures", "successes", "unresolved") for row in tables.get(config, ())]
    bad = {row["id"] for row in runs if row["task_id"] in (CRASHING, HANGING)}
    beside = {row["id"] for row in runs if int(row["task_id"]) // BATCH in batches}
    return {
        config: sorted(
            repr(row)
            for row in rows
            if row.get("run_id", row.get("id")) not in (beside if config == "prefixes" else bad)
        )
        for config, rows in tables.items()
    }


def print_trend(soak: Soak) -> None:
    """Medians over the first and last five ticks in which nothing was made to go wrong."""
    disturbed = {*EVENTS, int(CRASHING) // BATCH, int(HANGING) // BATCH}
    calm = [batch for batch in range(1, soak.ticks) if batch not in disturbed]
    runs = open_instance(soak.out).get_run_records(ascending=True)
    build, release, batch = {}, {}, 0
    for record in (each for each in runs if each.dagster_run.is_success):
        seconds, run = record.end_time - record.start_time, record.dagster_run
        partition = run.tags.get("dagster/partition", "")
        if run.job_name == "cut_release":
            release[batch] = seconds
        elif partition.endswith("|sums"):
            build.setdefault(batch := int(partition.partition("|")[0]), seconds)
    figures = {
        "Seconds to build a batch": build,
        "Seconds to release and publish": release,
        "MB between runs": {batch: min(samples) for batch, samples in soak.memory.items()},
        "MB at most": {batch: max(samples) for batch, samples in soak.memory.items()},
    }
    for name, values in figures.items():
        known = [values[batch] for batch in calm if batch in values] or [math.nan]
        first, last = statistics.median(known[:5]), statistics.median(known[-5:])
        print(f"{name}: {first:.0f} at first, {last:.0f} at last")
    failed = sum(not record.dagster_run.is_success for record in runs)
    print(
        f"{len(runs)} Dagster runs, of which {failed} did not succeed; {soak.model.refused} calls got a 429."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a schedule while things go wrong.")
    parser.add_argument("--ticks", type=int, default=30)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is not removed")
    arguments = parser.parse_args()
    with ExitStack() as held:
        folder = arguments.keep or Path(held.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        soak, began = Soak(folder, arguments.ticks, held.enter_context(Hub()), held), time.monotonic()
        soak.run()
        print(f"{arguments.ticks} ticks in {(time.monotonic() - began) / 60:.0f} minutes.")
        print_trend(soak)
        broken, published = broken_releases(soak.hub)
        print(f"{published} releases were published, and {broken} are not whole.")
        print(f"Errors in the last: {manifest(soak.out / 'latest')['errors']}", flush=True)
        recipe = {
            key: value for key, value in json.loads(soak.recipe.read_text()).items() if key != "publish"
        }
        soak.recipe.write_text(json.dumps(recipe))
        misstep("build", soak.recipe, "--out", folder / "clean")
        ours, clean = (rows_of_good_tasks(each / "latest") for each in (soak.out, folder / "clean"))
        different = [config for config in clean if ours.get(config) != clean[config]]
        print(
            f"{sum(map(len, clean.values())):,} rows; configs that differ from a clean build's: {different}"
        )
        sys.exit(bool(broken or different))


if __name__ == "__main__":
    main()
