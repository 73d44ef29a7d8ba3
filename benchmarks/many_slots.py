"""How full a build keeps a simulated server with very many slots, and what each process spends on it.

    python benchmarks/many_slots.py --slots 10000 --latency 30

The build makes four-step rollouts. It is watched for --seconds from its first rollout and then stopped, since
the last calls of a build would only show the latency's long tail. The figures are of the second half.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import mean

import psutil
from simulated_server import facts_of, simulated_server

MISSTEP = str(Path(sys.executable).with_name("misstep"))
STEPS, TASKS_PER_SLOT = 4, 6


def write_recipe(folder: Path, url: str, slots: int, workers: int | None) -> None:
    tasks = [{"id": n, "question": f"Task {n}.", "answer": 42} for n in range(TASKS_PER_SLOT * slots)]
    (folder / "tasks.json").write_text(json.dumps(tasks))
    team = {"agents": [{"name": f"a{n}", "prompt": "Carry the work on."} for n in range(STEPS)]}
    model = {"engine": "endpoint", "url": url, "model": "sim", "concurrency": slots, "timeout": 3600}
    recipe = {
        "name": "benchmark",
        "models": {"m": model},
        "domains": {"d": {"tasks": {"path": "tasks.json"}, "team": team, "rollouts": 1}},
        "inject": {"per_success": 0},
        "replay": {"repairs": []},
        "judges": {"models": []},
        "ray": {"workers": workers},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def processes(build: psutil.Process) -> list[tuple[str, psutil.Process]]:
    found = [("driver", build)]
    for child in build.children(recursive=True):
        with suppress(psutil.Error):
            found.append(("workers" if child.cmdline()[0].startswith("ray::Worker") else "Ray", child))
    return found


def cpu_seconds(build: psutil.Process, url: str) -> Counter[str]:
    spent = Counter({"server": facts_of(url, "load")["cpu"]})
    for kind, process in processes(build):
        spent[kind] += sum(process.cpu_times()[:2])
    return spent


def queued_seconds(build: psutil.Process) -> float:
    """The longest that one thread of a worker has been ready to run and had no core. Linux counts it."""
    workers = [process for kind, process in processes(build) if kind == "workers"]
    files = [file for worker in workers for file in Path(f"/proc/{worker.pid}/task").glob("*/schedstat")]
    return max((int(file.read_text().split()[1]) for file in files), default=0) / 1e9


def watch(url: str, seconds: int) -> list[int]:
    """The slots in use, once a second."""
    in_use, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(1)
        in_use.append(facts_of(url, "load")["in_use"])
    return in_use


def report(build: psutil.Popen, url: str, slots: int, seconds: int) -> None:
    # The checks before a build make only a few calls at a time.
    while facts_of(url, "load")["in_use"] < min(slots, 20):
        assert build.poll() is None, "The build ended before it began its rollouts."
        time.sleep(0.2)
    filling = watch(url, seconds // 2)
    began, cpu, calls = time.monotonic(), cpu_seconds(build, url), facts_of(url, "load")["calls"]
    queued = queued_seconds(build)
    in_use = watch(url, seconds // 2)
    queued = queued_seconds(build) - queued
    span, cpu = time.monotonic() - began, cpu_seconds(build, url) - cpu
    calls = facts_of(url, "load")["calls"] - calls
    print(f"{slots:,} slots: {mean(in_use) / slots:.1%} busy, {calls / span:,.0f} calls a second")
    print("In use, every fifth reading:", *(filling + in_use)[::5])
    for kind, spent in cpu.most_common():
        print(f"{kind}: {spent / span:.2f} cores, {spent / calls * 1000:.2f} ms a call")
    print(f"A worker waited for a core {queued / span:.0%} of the time")
    members = [process for _, process in processes(build)]
    memory = sum(process.memory_full_info().pss for process in members) / 2**20
    print(f"{memory:,.0f} MB; at most {max(process.num_fds() for process in members):,} open files a process")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a build against a server with very many slots.")
    parser.add_argument("--slots", type=int, default=10_000)
    parser.add_argument("--latency", type=float, default=30, help="the mean, in seconds")
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        simulated_server(arguments.latency, slots=arguments.slots) as url,
    ):
        write_recipe(Path(scratch), url, arguments.slots, arguments.workers)
        command = [MISSTEP, "build", "recipe.yaml", "--out", "out"]
        with psutil.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL) as build:
            try:
                report(build, url, arguments.slots, arguments.seconds)
            finally:
                build.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
