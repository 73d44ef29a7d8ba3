"""Kills builds at random moments, against a server that fails a tenth of its requests.

    python benchmarks/faults.py [--kills 20] [--seed 0]

Each trial starts in an empty folder and is killed with SIGKILL up to five times, then left to finish. Its
rows must equal those of a build that nothing disturbed, and no process may outlive a kill by 10 s. The model
is the tests' scripted one.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from aiohttp import web

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import sums
from support.cli import contents, misstep, write_recipe
from support.processes import started, wait_for
from support.server import ScriptedServer, error

TASKS, KILLS_PER_TRIAL, FAILING = 24, 5, 0.1
GONE_WITHIN = 10


class FlakyModel:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.failing = rng, 0.0
        self.answered: dict[int, list[float]] = {}
        self.failures = Counter[str]()

    async def __call__(self, body: dict[str, Any]) -> Any:
        if self.rng.random() >= self.failing:
            self.answered.setdefault(body["seed"], []).append(time.monotonic())
            return sums.script(body)
        kind = self.rng.choice(["429", "500", "503", "cut", "hang"])
        self.failures[kind] += 1
        if kind == "hang":
            await asyncio.sleep(60)
        return web.Response(text='{"choices": [{"mess') if kind == "cut" else error(int(kind), "try again")


def kill_at(command: tuple[object, ...], seconds: float, log: Path) -> float | None:
    """When the build was killed; None if it had finished by then."""
    with started(*command, log=log) as build:
        try:
            assert build.wait(seconds) == 0, log.read_text()
            return None
        except subprocess.TimeoutExpired:
            build.kill()
            killed = time.monotonic()
        wait_for(lambda: not build.family(), GONE_WITHIN)
        return killed


def main() -> None:
    parser = argparse.ArgumentParser(description="Kill builds, and compare their rows with a clean build's.")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, model = random.Random(arguments.seed), FlakyModel(random.Random(arguments.seed))
    with tempfile.TemporaryDirectory() as scratch, ScriptedServer(model, latency=0.05) as server:
        folder = Path(scratch)
        recipe = write_recipe(folder, server.url, TASKS, {"concurrency": 16, "timeout": 2}, batch_size=8)
        began = time.monotonic()
        misstep("build", recipe, "--out", folder / "clean")
        span, clean = time.monotonic() - began, contents(folder / "clean" / "latest")
        print(f"The clean build made {len(model.answered)} calls in {span:.0f} s.")
        model.failing, kills, trial, all_same = FAILING, 0, 0, True
        while kills < arguments.kills:
            trial += 1
            model.answered.clear()
            command, moments = ("build", recipe, "--out", out := folder / f"trial-{trial}"), []
            while len(moments) < KILLS_PER_TRIAL and (
                at := kill_at(command, rng.uniform(1, span * 0.8), folder / "log")
            ):
                moments.append(at)
            misstep(*command)
            kills += len(moments)
            all_same &= (same := contents(out / "latest") == clean)
            repeated = [when for times in model.answered.values() for when in times[:-1]]
            oldest = max(
                (min((at - when for at in moments if at > when - 1), default=0) for when in repeated),
                default=0,
            )
            print(
                f"Trial {trial}: {len(moments)} kills, rows {'the same' if same else 'DIFFERENT'};"
                f" {len(repeated)} calls"
                f" repeated, the oldest answered {oldest:.2f} s before its kill.",
                flush=True,
            )
        print(f"{kills} kills, and these failed requests: {dict(model.failures)}")
        sys.exit(0 if all_same else 1)


if __name__ == "__main__":
    main()
