"""Watches sandboxes until they end, and leaves none running."""

import os
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal

import psutil

from misstep.records.errors import RunError
from misstep.sandbox import bubblewrap
from misstep.sandbox.guest.start import READY
from misstep.sandbox.limits import Limits
from misstep.sandbox.machine import Refusals

Overrun = Literal["time", "files"]
_TICK = 0.1
_KILLED = (128 + signal.SIGKILL, -signal.SIGKILL)


@dataclass(frozen=True, slots=True)
class Result:
    output: str
    """Standard output and error together. Empty after an overrun, when how far the code got is chance."""
    status: int
    overran: Overrun | None = None
    truncated: bool = False


class _Sandbox:
    def __init__(self, process: subprocess.Popen[bytes], limits: Limits) -> None:
        assert process.stdout is not None
        self.process, self.stdout, self.limits = process, process.stdout, limits
        self.output = bytearray()
        self.cpu = 0.0
        self._guests: list[psutil.Process] = []

    def read(self) -> bool:
        """False at the end of the output. Bubblewrap holds the pipe, so code cannot bring that about."""
        chunk = os.read(self.stdout.fileno(), 2**16)
        if len(self.output) <= len(READY) + self.limits.output:
            self.output += chunk
        return bool(chunk)

    def guests(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            self._guests = self._guests or psutil.Process(self.process.pid).children()
        return self._guests

    def asleep(self) -> bool:
        with suppress(psutil.Error):
            return [guest.status() for guest in self.guests()] == [psutil.STATUS_SLEEPING]
        return False

    def files(self) -> int:
        # Until the guest has begun, its root may still be the machine's own.
        for guest in self.guests() if READY in self.output else ():
            with suppress(OSError):
                usage = os.statvfs(f"/proc/{guest.pid}/root{bubblewrap.SCRATCH}")
                return usage.f_files - usage.f_ffree
        return 0

    def reap(self) -> None:
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        self.cpu = usage.ru_utime + usage.ru_stime

    def close(self) -> None:
        if self.process.returncode is None:
            # The guest goes first, so that bubblewrap reaps it. The group catches one still starting.
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                for guest in self.guests():
                    guest.kill()
                    self.process.wait(5)
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.stdout.close()

    def result(self, overran: Overrun | None) -> Result:
        noise, ready, output = bytes(self.output).partition(READY)
        status = self.process.returncode
        if not ready:
            said = noise.decode(errors="replace").strip()[-300:]
            raise RunError("sandbox", f"the sandbox did not start: {said or f'exit status {status}'}")
        if not overran and status in _KILLED:
            if self.cpu < self.limits.seconds / 2:
                raise RunError("sandbox", "something outside the sandbox killed it")
            overran = "time"
        if overran:
            return Result("", _KILLED[0], overran)
        text = output[: self.limits.output].decode(errors="replace")
        return Result(re.sub(r" at 0x[0-9a-f]{6,}", "", text), status, None, len(output) > self.limits.output)


def supervise(jobs: Sequence[dict[str, Any]], limits: Limits, cancelled: threading.Event) -> list[Result]:
    """Run one job, or two that are joined by pipes, each in its own sandbox."""
    refusals = Refusals.so_far()
    with ExitStack() as stack:
        sandboxes = []
        with ExitStack() as ends:
            for job, pipes in zip(jobs, _pipes(ends) if len(jobs) == 2 else [()], strict=True):
                sandboxes.append(_Sandbox(bubblewrap.start(job, limits, pipes), limits))
                stack.callback(sandboxes[-1].close)
        overran = _watch(sandboxes, limits, cancelled)
    if any(sandbox.process.returncode for sandbox in sandboxes):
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


def _watch(sandboxes: list[_Sandbox], limits: Limits, cancelled: threading.Event) -> Overrun | None:
    """The kernel caps CPU time. Sleep is counted here; waiting for a busy machine's cores is neither."""
    began = looked = time.monotonic()
    slept = 0.0
    with selectors.PollSelector() as selector:
        for sandbox in sandboxes:
            selector.register(sandbox.stdout, selectors.EVENT_READ, sandbox)
        while running := [sandbox for sandbox in sandboxes if sandbox.process.returncode is None]:
            now = time.monotonic()
            if cancelled.is_set():
                raise RunError("sandbox", "cancelled")
            if now - began > limits.wall:
                raise RunError("timeout", "the machine was too busy to run the sandboxed code")
            if now - looked >= _TICK:
                looked = now
                slept += _TICK * all(sandbox.asleep() for sandbox in running)
                if slept > limits.seconds:
                    return "time"
                if any(sandbox.files() > limits.files for sandbox in running):
                    return "files"
            for key, _ in selector.select(_TICK):
                if not key.data.read():
                    selector.unregister(key.fileobj)
                    key.data.reap()
    return None
