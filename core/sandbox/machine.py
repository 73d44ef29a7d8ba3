"""Notices when the machine's own limits on memory and processes have hit a sandbox."""

import resource
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from misstep.records.errors import RunError
from misstep.sandbox.limits import MIB

_GROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True, slots=True)
class Refusals:
    """The kernel's counts for this process's control group, which its sandboxes are in too."""

    killed: int
    forks: int

    @classmethod
    def so_far(cls) -> Self:
        memory, processes = _counters()
        return cls(_count(memory, "oom_kill"), sum(_count(file, "max") for file in processes))

    def require_no_more(self) -> None:
        """The kernel does not say whose process it was, so every job that was running is in doubt."""
        now = self.so_far()
        if now.killed > self.killed:
            raise RunError(
                "sandbox",
                "the machine ran out of memory, and killed a process. Lower `parallel`, or add memory",
            )
        if now.forks > self.forks:
            raise RunError(
                "sandbox",
                "the machine's limit on processes was reached. Lower `parallel`, or raise that limit",
            )


def inherited_limit(memory_mb: int, disk_mb: int, processes: int) -> str | None:
    """A `ulimit` of this process that would stop a command before the workspace's own limit does."""
    for flag, kind, key, needed in (
        ("-v", resource.RLIMIT_AS, "memory_mb", memory_mb * MIB),
        ("-d", resource.RLIMIT_DATA, "memory_mb", memory_mb * MIB),
        ("-f", resource.RLIMIT_FSIZE, "disk_mb", disk_mb * MIB),
        ("-u", resource.RLIMIT_NPROC, "processes", processes),
    ):
        most = resource.getrlimit(kind)[0]
        if most != resource.RLIM_INFINITY and most < needed:
            return f"`ulimit {flag}` allows less than `{key}` does. Raise it, or lower `{key}`"
    return None


@cache
def _counters() -> tuple[Path, list[Path]]:
    """The file that counts kills, and those that count refused forks, in cgroup v1 or v2."""
    groups = {}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            groups[controller] = Path(path.lstrip("/"))

    def upwards(controller: str, name: str) -> list[Path]:
        own = groups.get(controller, Path())
        files = [_GROUPS / controller / group / name for group in (own, *own.parents)]
        return [file for file in files if file.exists()]

    memory = [*upwards("memory", "memory.oom_control"), *upwards("", "memory.events"), Path("/proc/vmstat")]
    return memory[0], upwards("pids", "pids.events") + upwards("", "pids.events")


def _count(file: Path, key: str) -> int:
    with suppress(OSError):
        for line in file.read_text().splitlines():
            name, _, value = line.partition(" ")
            if name == key:
                return int(value)
    return 0
