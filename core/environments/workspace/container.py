"""One container. It is started anew for each command, and stops when the command's shell ends."""

import math
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO

from misstep.environments.workspace.bubblewrap import PATH
from misstep.environments.workspace.container_engine import Engine, machine_label, new_name
from misstep.environments.workspace.process import STARTED, Ended, Order, last_words, run_shell
from misstep.environments.workspace.runtime import Limits
from misstep.environments.workspace.shell import SHELL
from misstep.records.errors import RunError
from misstep.sandbox.room import Disk, claimed

GRACE_SECONDS = 10
"""This long after its time limit a command ends by itself, in case Misstep is no longer there to stop it."""
_FILE_SECONDS = 600
_CHECK_DISK_EVERY = 2.0
# The first process. An engine's exit status cannot tell its own failure from a command's, so this reports the
# status, what the cgroup (v2 or v1) refused, and the free disk. It forks only once, as the limit on
# processes may be used up.
_FIRST = r"""read -r seconds; timeout --foreground -s KILL "$seconds" "$@"; status=$?; exec >&2
printf '\0ended\0status %s\n' "$status"
for file in memory.events pids.events memory/memory.oom_control pids/pids.events; do
  while read -r line; do echo "${file##*/}.$line"; done 2>/dev/null <"/sys/fs/cgroup/$file"
done
shopt -s execfail; exec stat -f -c $'free_blocks %a\nblock_bytes %S\ninodes %c\nfree_inodes %d' /; exit 0"""
_ENDED = b"\0ended\0"
_OWN_PROCESSES = 2
# What it takes to act as root on the container's own files and processes, as package managers do.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")
# Both engines pass on the user's proxies, whose addresses may hold passwords.
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
_EMPTIED = ("BASH_ENV", *_PROXIES, *map(str.upper, _PROXIES))


@dataclass(frozen=True, slots=True)
class Settings:
    engine: Engine
    network: bool
    limits: Limits
    enforced: frozenset[str]

    def flags(self) -> list[str]:
        memory, processes = f"{self.limits.memory_mb}m", self.limits.processes + _OWN_PROCESSES
        limits = []
        if not self.network:
            limits.append("--network=none")
        if "memory" in self.enforced:
            limits += [f"--memory={memory}", f"--memory-swap={memory}"]
        if "pids" in self.enforced:
            limits.append(f"--pids-limit={processes}")
        return [
            *limits,
            *("--cap-drop=ALL", *(f"--cap-add={name}" for name in _CAPABILITIES)),
            *("--security-opt=no-new-privileges", "--cgroupns=private", "--user=0:0", "--workdir=/"),
            *("--hostname=workspace", "--shm-size=256m", "--log-driver=none", "--no-healthcheck"),
            # On some systems Podman puts the machine's subscription keys there.
            "--tmpfs=/run/secrets",
            *(f"--env={name}=" for name in _EMPTIED),
        ]


class Container:
    def __init__(self, settings: Settings, image: str) -> None:
        self._engine, self._limits, self._name = settings.engine, settings.limits, new_name()
        self._report: dict[str, int] = {}
        """What the first process said last."""
        # Podman would take ctrl-p ctrl-q in a file's bytes as the order to detach.
        self._start = ("start", "--attach", "--interactive", "--detach-keys=", self._name)
        own = (f"--name={self._name}", f"--label={machine_label()}", "--pull=never", "--interactive")
        program = ("--entrypoint=bash", image, "--norc", "-c", _FIRST, "bash", *SHELL)
        try:
            self._engine.call("create", *own, *settings.flags(), *program)
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        self._engine.remove(self._name)

    def used(self) -> int:
        """The bytes that it has written over its image."""
        return int(self._engine.json("container", "inspect", "--size", self._name).get("SizeRw") or 0)

    def execute(self, order: Order, room: int, used: int) -> tuple[Ended, int]:
        """Also returns what is `used` afterwards. A container that is over its `room` may be tidied up."""
        with claimed(max(room - used, 0), self._disk, order.cancelled):
            return self._execute(order, max(room, used), used > room)

    def _disk(self) -> Disk:
        """As it was when the container last stopped. A report that lacks a figure sets no limit."""
        report = self._report
        free = report.get("free_blocks", sys.maxsize) * report.get("block_bytes", 1)
        inodes = report.get("free_inodes") if report.get("inodes") else None
        return Disk(f"{self._engine.program}'s storage", "Free it", free, inodes)

    def _execute(self, order: Order, room: int, over: bool) -> tuple[Ended, int]:
        """If it was `over` its room before, no file can grow large."""
        kilobytes = 1024 if over else room // 1024 + 1024
        caps = f"{{ ulimit -c 0; ulimit -f {kilobytes}; }} 2>/dev/null; "
        stdin = f"{math.ceil(order.seconds) + GRACE_SECONDS}\n{caps}".encode() + order.stdin
        full = f"filled the workspace's {self._limits.disk_mb} MiB of disk"
        try:
            with self._watching(room, full) as watch:
                program = self._engine.program
                ended = run_shell(program, [program, *self._start], replace(order, stdin=stdin), watch)
        except BaseException:
            with suppress(RunError):
                self._stop()
            raise
        if ended.exceeded:
            self._stop()
            ended = Ended(ended.stdout, b"", 137, ended.exceeded)
        else:
            ended = self._reported(ended)
        used = self.used()
        if used > room and not ended.exceeded:
            ended = replace(ended, exceeded=full)
        return ended, used

    @contextmanager
    def output(self, script: str, stdin: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
        """Runs a script of Misstep's own, which must succeed. What it reads and writes may be large."""
        first = f"set -eo pipefail; export LC_ALL=C PATH={PATH}:$PATH; unset TAR_OPTIONS"
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as written:
            given.write(os.fsencode(f"{_FILE_SECONDS}\n{first}; {script}\0"))
            if stdin:
                shutil.copyfileobj(stdin, given)
            given.seek(0)
            seconds = _FILE_SECONDS + GRACE_SECONDS
            done = self._engine.call(*self._start, seconds=seconds, stdin=given, stdout=written)
            said, report = _split(done.stderr.replace(STARTED, b""))
            if report.get("status") != 0:
                cause = last_words(said) or f"status {report.get('status')}"
                raise RunError("sandbox", f"the container's files cannot be read or written: {cause}")
            self._report = report
            written.seek(0)
            yield written

    def _reported(self, ended: Ended) -> Ended:
        stderr, report = _split(ended.stderr)
        if ended.status or "status" not in report:
            self._stop()
            state = self._engine.json("container", "inspect", self._name).get("State", {})
            if ended.status == 137 and state.get("OOMKilled"):
                return Ended(ended.stdout, b"", 137, self._out_of_memory)
            cause = last_words(ended.stderr.rpartition(b"\0")[2]) or f"status {ended.status}"
            raise RunError("sandbox", f"{self._engine.program} lost a command that was running: {cause}")
        self._report = report
        self._disk().require_not_full()
        return Ended(ended.stdout, stderr, report["status"], self._exceeded_in(report))

    def _exceeded_in(self, report: dict[str, int]) -> str | None:
        if report.get("memory.events.oom_kill") and not report.get("memory.events.oom"):
            raise RunError("sandbox", "the machine ran out of memory, and killed a command's process")
        if report.get("memory.events.oom_kill") or report.get("memory.oom_control.oom_kill"):
            return self._out_of_memory
        if report.get("pids.events.max"):
            return f"started more than {self._limits.processes} processes and threads"
        return None

    @property
    def _out_of_memory(self) -> str:
        return f"used more than {self._limits.memory_mb} MiB of memory"

    @contextmanager
    def _watching(self, room: int, problem: str) -> Iterator[Callable[[], str | None]]:
        """In a thread, so that a slow answer from the engine is not counted as the command's time."""
        done, full = threading.Event(), threading.Event()

        def watch() -> None:
            while not done.wait(_CHECK_DISK_EVERY):
                with suppress(RunError):
                    if self.used() > room:
                        full.set()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield lambda: problem if full.is_set() else None
        finally:
            done.set()

    def _stop(self) -> None:
        self._engine.call("stop", "-t", "0", self._name)


def _split(stderr: bytes) -> tuple[bytes, dict[str, int]]:
    """What the shell wrote, and the first process's report."""
    said, found, report = stderr.rpartition(_ENDED)
    if not found:
        return stderr, {}
    return said, {key.decode(): int(n) for key, n in re.findall(rb"(?m)^([a-z_.]+) (\d+)$", report)}
