"""How full a backfill from the Dagster UI keeps the simulated server.

    python benchmarks/backfill.py [--batches 20] [--tasks 1200] [--domains 1]

It is the build of `throughput.py build`, in smaller batches, under `misstep ui`.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from simulated_server import SLOTS, facts_of, simulated_server

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import dagster_ui
from support.dagster_ui import wait_for
from support.processes import free_port, started

STEPS = 8


def write_recipe(folder: Path, url: str, tasks: int, batches: int, domains: int) -> Path:
    team = {"agents": [{"name": f"a{n}", "prompt": "Carry the work on."} for n in range(STEPS)]}
    rows = [
        {"id": n, "question": f"Task {n} is hard at {n % STEPS}.", "answer": 42}
        for n in range(tasks // domains)
    ]
    (folder / "tasks.json").write_text(json.dumps(rows))
    domain = {"tasks": {"path": "tasks.json"}, "team": team, "rollouts": 1}
    recipe = {
        "name": "benchmark",
        "batch_size": tasks // batches,
        "models": {"m": {"engine": "endpoint", "url": url, "model": "sim", "concurrency": SLOTS}},
        "domains": {f"d{n}": domain for n in range(domains)},
        "inject": {"per_success": 0},
        "judges": {"models": []},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a backfill from the UI.")
    for name, default in {"batches": 20, "tasks": 1200, "domains": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments, port = parser.parse_args(), free_port()
    site, rays = f"http://127.0.0.1:{port}", set()
    with tempfile.TemporaryDirectory() as scratch, simulated_server() as url:
        folder = Path(scratch)
        recipe = write_recipe(folder, url, arguments.tasks, arguments.batches, arguments.domains)
        with started("ui", recipe, "--out", folder / "out", "--port", port, log=folder / "log") as ui:
            wait_for(lambda: len(dagster_ui.partition_keys(site) or ()) == arguments.batches, 200)
            backfill = dagster_ui.launch_backfill(site)
            while not (end := dagster_ui.ended(site, backfill)):
                with suppress(psutil.Error):
                    rays |= {each.pid for each in ui.family() if each.name() == "raylet"}
                time.sleep(5)
        facts = facts_of(url)
    print(f"{end['status']}: {len(end['runs'])} runs, which started Ray and the models {len(rays)} times")
    print(f"{facts['calls']:,} calls in {facts['span']:.0f} s, server {facts['busy']:.1%} busy")


if __name__ == "__main__":
    main()
