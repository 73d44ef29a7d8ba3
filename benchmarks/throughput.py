"""How full Misstep keeps a simulated server, and what that costs the client.

    python benchmarks/throughput.py rollouts   2,000 episodes of 4 calls, beside the peers (needs uv)
    python benchmarks/throughput.py build      a build of 1,200 eight-step tasks, with no judges or injections
    python benchmarks/throughput.py scale      100,000 ten-step rollouts with no latency, then one more batch

--size sets the number of episodes, tasks or rollouts. --full gives `build` its judges and injections.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from meter import Measured, measure
from simulated_server import SLOTS, simulated_server

HERE = Path(__file__).resolve().parent
MISSTEP = str(Path(sys.executable).with_name("misstep"))
UV = shutil.which("uv") or str(HERE.parent / ".uv/bin/uv")
SEARCHES_ONLY = {"inject": {"per_success": 0}, "judges": {"models": []}}
ROLLOUTS_ONLY = SEARCHES_ONLY | {"replay": {"repairs": []}}
FEW, BATCH = 20, 500


def build(url: str, folder: Path, tasks: int, steps: int, rollouts: int, **keys: object) -> Measured:
    rows = [{"id": n, "question": f"Task {n} is hard at {n % steps}.", "answer": 42} for n in range(tasks)]
    (folder / "tasks.json").write_text(json.dumps(rows))
    team = {"agents": [{"name": f"a{n}", "prompt": "Carry the work on."} for n in range(steps)]}
    recipe = {
        "name": "benchmark",
        "batch_size": BATCH,
        "models": {"m": {"engine": "endpoint", "url": url, "model": "sim", "concurrency": SLOTS}},
        "domains": {"d": {"tasks": {"path": "tasks.json"}, "team": team, "rollouts": rollouts}},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe | keys))
    return measure([MISSTEP, "build", "recipe.yaml", "--out", "out"], url, folder)


def peer(name: str) -> Callable[[str, Path, int], Measured]:
    """uv makes each peer an environment of its own, from the header of its script."""
    script = str(HERE / "peers" / f"with_{name}.py")
    subprocess.run([UV, "sync", "--quiet", "--compile-bytecode", "--script", script], check=True)
    python = subprocess.check_output([UV, "python", "find", "--script", script], text=True).strip()
    return lambda url, folder, count: measure([python, script, url, str(count), str(SLOTS)], url, folder)


def afresh(client: Callable[[str, Path, int], Measured], count: int) -> Measured:
    with tempfile.TemporaryDirectory() as scratch, simulated_server() as url:
        return client(url, Path(scratch), count)


def compare_rollouts(episodes: int, peers: list[str], repeats: int) -> None:
    clients = {name: peer(name) for name in peers}
    clients["misstep"] = own = partial(build, steps=4, rollouts=1, **ROLLOUTS_ONLY)
    clients["misstep, in one batch"] = partial(own, batch_size=episodes)
    for client in clients.values():
        afresh(client, 1)  # The first run of all compiles bytecode.
    costs: dict[str, list[float]] = {name: [] for name in clients}
    # The clients take turns, so that a slow spell of the machine falls on them all.
    for name, client in [*clients.items()] * repeats:
        few, many = afresh(client, FEW), afresh(client, episodes)
        further = (many.cpu - few.cpu) / (many.server["calls"] - few.server["calls"]) * 1000
        costs[name].append(further)
        print(f"{name}: {many}\n  {few.cpu:.1f} s of CPU fixed, {further:.2f} ms a further call", flush=True)
    for name, seen in costs.items():
        print(
            f"{name}: a median of {median(seen):.2f} ms a further call ({min(seen):.2f} to {max(seen):.2f})"
        )


def scale(rollouts: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, simulated_server(0) as url:
        for name, tasks in (("whole", rollouts // 4), ("one more batch", rollouts // 4 + BATCH)):
            measured = build(url, Path(scratch), tasks, 10, 4, **ROLLOUTS_ONLY)
            print(f"{name}: {measured}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure Misstep against a simulated server.")
    parser.add_argument("what", choices=["rollouts", "build", "scale"])
    parser.add_argument("--size", type=int)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--peers", nargs="*", default=["aiohttp", "datatrove", "curator"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.what == "rollouts":
        compare_rollouts(arguments.size or 2000, arguments.peers, arguments.repeats)
    elif arguments.what == "build":
        keys = {} if arguments.full else SEARCHES_ONLY
        print(afresh(partial(build, steps=8, rollouts=1, **keys), arguments.size or 1200))
    else:
        scale(arguments.size or 100_000)


if __name__ == "__main__":
    main()
