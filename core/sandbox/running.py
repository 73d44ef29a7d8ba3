"""Runs guest programs within their limits, and tells their own endings from the machine's faults."""

import os
import re
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal

import psutil

from misstep.processes.supervisor import Child, supervise
from misstep.records.errors import RunError
from misstep.sandbox import bubblewrap
from misstep.sandbox.guest.start import READY
from misstep.sandbox.limits import Limits
from misstep.sandbox.machine import Refusals

Overrun = Literal["time", "files"]
_TICK = 0.1
_MOST_NOISE = 2**16
"""Bytes kept of what bubblewrap says before the guest has begun."""
_KILLED = (128 + signal.SIGKILL, -signal.SIGKILL)


@dataclass(frozen=True, slots=True)
class Result:
    output: str
    """Standard output and error together. Empty after an overrun, when how far the code got is chance."""
    status: int
    overran: Overrun | None = None
    truncated: bool = False


class _Sandbox:
    def __init__(self, child: Child, limits: Limits) -> None:
        self.child, self._limits = child, limits
        self._guests: list[psutil.Process] = []

    def guests(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            self._guests = self._guests or psutil.Process(self.child.pid).children()
        return self._guests

    def drop_excess_output(self) -> None:
        """One more byte than the limit is kept, which shows that there was more."""
        output = self.child.stdout
        start = output.find(READY) + len(READY)
        del output[max(start + self._limits.output + 1, _MOST_NOISE) :]

    def asleep(self) -> bool:
        with suppress(psutil.Error):
            return [guest.status() for guest in self.guests()] == [psutil.STATUS_SLEEPING]
        return False

    def files(self) -> int:
        if READY not in self.child.stdout:
            return 0  # Until the guest has begun, its root may still be the machine's own.
        for guest in self.guests():
            with suppress(OSError):
                usage = os.statvfs(f"/proc/{guest.pid}/root{bubblewrap.SCRATCH}")
                return usage.f_files - usage.f_ffree
        return 0

    def close(self) -> None:
        """The guest is killed first, so that bubblewrap reaps it."""
        if self.child.running:
            with suppress(psutil.Error):
                for guest in self.guests():
                    guest.kill()
                    self.child.wait(5)
        self.child.close()

    def result(self, overran: Overrun | None) -> Result:
        noise, ready, output = bytes(self.child.stdout).partition(READY)
        status, limits = self.child.status, self._limits
        if status is None:
            raise RunError("sandbox", "the sandbox could not be stopped")
        if not ready:
            said = noise.decode(errors="replace").strip()[-300:]
            raise RunError("sandbox", f"the sandbox did not start: {said or f'exit status {status}'}")
        if not overran and status in _KILLED:
            if self.child.cpu_seconds < limits.seconds / 2:
                raise RunError("sandbox", "something outside the sandbox killed it")
            overran = "time"
        if overran:
            return Result("", _KILLED[0], overran)
        text = output[: limits.output].decode(errors="replace")
        return Result(re.sub(r" at 0x[0-9a-f]{6,}", "", text), status, None, len(output) > limits.output)


def run_jobs(jobs: Sequence[dict[str, Any]], limits: Limits, cancelled: threading.Event) -> list[Result]:
    """Run one job, or two that are joined by pipes, each in its own sandbox."""
    refusals = Refusals.so_far()
    with ExitStack() as stack:
        sandboxes = []
        with ExitStack() as ends:
            pipes = _pipes(ends) if len(jobs) == 2 else [()]
            for job, own in zip(jobs, pipes, strict=True):
                sandboxes.append(_Sandbox(bubblewrap.start(job, limits, own), limits))
                stack.callback(sandboxes[-1].close)
        children = [sandbox.child for sandbox in sandboxes]
        overran = supervise(children, _Watch(sandboxes, limits, cancelled).overrun, _TICK)
    if any(child.status for child in children):
        refusals.require_no_more()
    return [sandbox.result(overran) for sandbox in sandboxes]


def _pipes(stack: ExitStack) -> list[tuple[int, ...]]:
    ends: list[int] = []
    for _ in range(2):
        try:
            ends += os.pipe()
        except OSError as error:
            raise RunError("sandbox", f"cannot make a pipe: {error.strerror}") from error
        stack.callback(os.close, ends[-1])
        stack.callback(os.close, ends[-2])
    return [(ends[0], ends[3]), (ends[2], ends[1])]


class _Watch:
    """The kernel caps CPU time. Sleep is counted here; waiting for a busy machine's cores is neither."""

    def __init__(self, sandboxes: list[_Sandbox], limits: Limits, cancelled: threading.Event) -> None:
        self._sandboxes, self._limits, self._cancelled = sandboxes, limits, cancelled
        self._began = self._looked = time.monotonic()
        self._slept = 0.0

    def overrun(self) -> Overrun | None:
        now = time.monotonic()
        running = [sandbox for sandbox in self._sandboxes if sandbox.child.running]
        if not running:
            return None
        if self._cancelled.is_set():
            raise RunError("sandbox", "cancelled")
        if now - self._began > self._limits.wall:
            raise RunError("timeout", "the machine was too busy to run the sandboxed code")
        for sandbox in running:
            sandbox.drop_excess_output()
        if now - self._looked < _TICK:
            return None
        self._looked = now
        return self._look(running)

    def _look(self, running: list[_Sandbox]) -> Overrun | None:
        if all(sandbox.asleep() for sandbox in running):
            self._slept += _TICK
        if self._slept > self._limits.seconds:
            return "time"
        if any(sandbox.files() > self._limits.files for sandbox in running):
            return "files"
        return None
