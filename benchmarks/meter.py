"""Runs a command against the simulated server, and measures all of its processes, Ray's among them."""

import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from simulated_server import facts_of

TICK = 0.1


@dataclass
class Measured:
    server: dict[str, Any]
    to_first: float
    seconds: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        calls, span = self.server["calls"], self.server["span"]
        busy = f", server {self.server['busy']:.1%} busy" if self.server["busy"] else ""
        after_last = self.seconds - self.to_first - span
        return (
            f"{calls:,} calls at {calls / span:.1f}/s{busy}; {self.to_first:.1f} s before the first request,"
            f" {after_last:.1f} s after the last; {self.seconds:.0f} s in all, {self.cpu:.1f} s of CPU,"
            f" {self.megabytes:,.0f} MB at the peak"
        )


def proportional_memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def measure(command: list[str], url: str, folder: Path) -> Measured:
    """CPU and resident memory are read at every tick. Finding the processes costs more, so it is done less.

    The memory that is reported counts a shared page once. It is read whenever resident memory has grown.
    """
    facts_of(url)
    began, cpu, memory, lowest, ticks = time.time(), {}, 0, 0, 0
    with (
        (log := folder / "log").open("w") as output,
        psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT) as process,
    ):
        members = [process]
        while process.poll() is None:
            with suppress(psutil.Error):
                if ticks % 10 == 0:
                    members = [process, *process.children(recursive=True)]
            resident = 0
            for member in members:
                with suppress(psutil.Error):
                    cpu[member.pid] = sum(member.cpu_times()[:2])
                    resident += member.memory_info().rss
            lowest = min(lowest, resident)
            if resident > max(lowest * 1.02, memory):
                lowest, memory = resident, max(memory, sum(map(proportional_memory, members)))
            ticks += 1
            time.sleep(TICK)
    assert process.returncode == 0, log.read_text()[-3000:]
    server = facts_of(url)
    return Measured(server, server["first"] - began, time.time() - began, sum(cpu.values()), memory / 2**20)
