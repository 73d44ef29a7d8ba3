"""The memory and storage that a whole build of long runs takes, against a scripted model.

    python benchmarks/long_runs.py                       1,500 runs of 50 steps, then of 100, by a team
    python benchmarks/long_runs.py system --runs 300     the same by a user's own system, through the gateway

Replies have 2 kB and tool results 5 kB, and no two are alike. Each task has three rollouts. In one task of 50
a third of them slip at one step, and another one of 50 gets a fatal injection. Replay and the judges have
their defaults. With --bundled-faults every task gets one try of those, which is fatal as rarely.

It fails if a build takes 3 GB, if twice the steps store more than 2.3 times the bytes, or if the output
folder takes more than four times the transcripts (the text of every run's and replay's steps, under zstd).
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import long_agents
from meter import Measured, measure
from simulated_server import SLOTS, simulated_server
from throughput import MISSTEP

from misstep import Release
from misstep.records.compression import compress
from misstep.storage.tables import row_groups

ROLLOUTS = 3
MOST_BYTES = 3e9
MOST_GROWTH = 2.3 / 2
"""Of the bytes stored, over that of the steps."""
MOST_COPIES = 4
PARTS = {"journal": "**/*.sqlite*", "partitions": "partitions/**/*", "release": "releases/**/*"}
TRANSCRIPTS = ("failures", "successes", "unresolved", "branches")


def agents(kind: str, steps: int) -> dict[str, Any]:
    if kind == "system":
        return {"system": "long_agents:run", "tools": "live"}
    worker = {"prompt": long_agents.WORKER, "tools": ["long_agents:read_file"], "turns": steps}
    return {
        "team": {"agents": [{"name": "planner", "prompt": long_agents.PLANNER}, {"name": "worker"} | worker]}
    }


def build(folder: Path, kind: str, runs: int, steps: int, one_in: int, bundled_faults: bool) -> Measured:
    rng, rows = random.Random(0), []
    for n in range(runs // ROLLOUTS):
        slips_at = int(rng.random() * steps / 2) if n % one_in == 0 else None
        rows.append(
            {"id": n, "question": long_agents.question(n, steps, slips_at, n % one_in == 1), "answer": 42}
        )
    (folder / "tasks.json").write_text(json.dumps(rows))
    shutil.copy(long_agents.__file__, folder)
    domain = {"tasks": {"path": "tasks.json"}, "rollouts": ROLLOUTS, "max_steps": 2 * steps}
    faults = {} if bundled_faults else {"faults": ["long_agents:derail"]}
    with simulated_server(0, long_agents.__file__) as url:
        recipe = {
            "name": "long runs",
            "models": {"m": {"engine": "endpoint", "url": url, "model": "sim", "concurrency": SLOTS}},
            "domains": {"d": domain | agents(kind, steps)},
            "inject": {"max_per_task": 1, "tries": 1} | faults,
        }
        (folder / "recipe.yaml").write_text(json.dumps(recipe))
        return measure([MISSTEP, "build", "recipe.yaml", "--out", "out"], url, folder)


def stored(out: Path, pattern: str = "**/*") -> int:
    """A file with several names counts once."""
    files = [path.stat() for path in out.glob(pattern) if path.is_file()]
    return sum({file.st_ino: file.st_size for file in files}.values())


def compressed_transcripts(out: Path) -> int:
    """At zstd's default level, a few megabytes at a time."""
    release, size = Release.open(out), 0
    for file in (file for config in TRANSCRIPTS for file in release.files_of(config)):
        for group in row_groups(file, ["steps"]):
            texts = [step["content"] for steps in group["steps"].to_pylist() for step in steps]
            size += len(compress("\n".join(texts).encode()))
    return size


def describe(out: Path) -> str:
    manifest = json.loads((out / "latest" / "manifest.json").read_text())
    counts = ", ".join(f"{n:,} {name}" for name, n in manifest["counts"].items() if n)
    rows = ", ".join(f"{sum(splits.values()):,} {name}" for name, splits in manifest["configs"].items())
    parts = ", ".join(f"{name} {stored(out, pattern) / 2**20:,.0f}" for name, pattern in PARTS.items())
    return f"  stored: {stored(out) / 2**20:,.0f} MB ({parts})\n  counts: {counts}\n  rows: {rows}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a build of long runs.")
    parser.add_argument("kind", nargs="?", choices=["team", "system"], default="team")
    parser.add_argument("--runs", type=int, default=1500)
    parser.add_argument("--steps", type=int, nargs="+", default=[50, 100])
    parser.add_argument("--one-in", type=int, default=50, help="how rare the hard and the fragile tasks are")
    parser.add_argument("--bundled-faults", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the builds")
    arguments = parser.parse_args()
    sizes, met = {}, True
    for steps in arguments.steps:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or Path(scratch)) / f"{arguments.kind}-{arguments.runs}-{steps}"
            folder.mkdir(parents=True)
            measured = build(
                folder, arguments.kind, arguments.runs, steps, arguments.one_in, arguments.bundled_faults
            )
            print(f"{arguments.runs:,} runs of {steps} steps: {measured}", flush=True)
            print(describe(folder / "out"), flush=True)
            sizes[steps] = stored(folder / "out")
            transcripts = compressed_transcripts(folder / "out")
            copies = sizes[steps] / transcripts
            print(f"  that is {copies:.2f} times the compressed transcripts ({transcripts / 2**20:,.1f} MB)")
            met &= copies <= MOST_COPIES
            met &= measured.megabytes * 2**20 < MOST_BYTES
    for few, many in pairwise(sorted(sizes)):
        print(f"{many} steps store {sizes[many] / sizes[few]:.2f} times the bytes of {few}.")
        met &= sizes[many] / sizes[few] <= MOST_GROWTH * many / few
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
