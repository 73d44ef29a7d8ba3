"""Room on a disk that episodes share. A command that fails for want of it says nothing about the agent.

A command can fill a disk and tidy up before anyone looks. So it starts only when the disk has room for all
that it may write, and for all that the commands which are running may write.
"""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from misstep.records.errors import RunError
from misstep.sandbox import scratch
from misstep.sandbox.limits import MIB

SPARE_BYTES = 16 * MIB
"""For what is written outside a claim, such as the files of a workspace that is being restored."""
SPARE_INODES = 20_000
"""More than a command can use up and free again between two looks at the disk."""
_LONGEST_PAUSE = 0.1


@dataclass(frozen=True, slots=True)
class Disk:
    name: str
    remedy: str
    free_bytes: int
    free_inodes: int | None
    """None if the file system has no fixed number."""

    @classmethod
    def holding(cls, path: Path) -> Self:
        found = os.statvfs(path)
        inodes = found.f_favail if found.f_files else None
        remedy = "Free it, or set TMPDIR to a larger disk"
        return cls("the temporary folder", remedy, found.f_bavail * found.f_frsize, inodes)

    def lack(self, size: int) -> str | None:
        """Why a command that may write this many bytes cannot start."""
        if self.free_inodes is not None and self.free_inodes < SPARE_INODES:
            return (
                f"{self.name} has room for {self.free_inodes:,} more files, "
                f"and a workspace needs {SPARE_INODES:,}. {self.remedy}"
            )
        if self.free_bytes < size + SPARE_BYTES:
            return (
                f"{self.name} has {self.free_bytes // MIB:,} MiB free, and a workspace needs "
                f"{(size + SPARE_BYTES) // MIB:,} MiB. {self.remedy}, or lower `disk_mb`"
            )
        return None

    def require_not_full(self) -> None:
        """While a command runs, and after it. Other programs may write to the disk too."""
        if self.free_bytes < SPARE_BYTES // 2:
            raise RunError("sandbox", f"the disk of {self.name} is full. {self.remedy}")
        lack = self.lack(-SPARE_BYTES)
        if lack:
            raise RunError("sandbox", lack)


@contextmanager
def claimed(size: int, look: Callable[[], Disk], cancelled: threading.Event) -> Iterator[None]:
    """Waits for the other commands of this machine, if the disk is too small for them and this one.

    A claim is an empty file, made before the others are counted, so two that come at once see each other.
    """
    claim = scratch.new_path(f"-{size}.claim")
    try:
        while True:
            claim.touch()
            others = [_size_of(each) for each in scratch.of_live_processes("*.claim") if each != claim]
            lack = look().lack(size + sum(others))
            if lack is None:
                break
            if not others:
                raise RunError("sandbox", lack)
            claim.unlink()
            if cancelled.wait(random.SystemRandom().uniform(0, _LONGEST_PAUSE)):
                raise RunError("sandbox", "the workspace was closed while a command waited for the disk")
        yield
    finally:
        claim.unlink(missing_ok=True)


def _size_of(claim: Path) -> int:
    return int(claim.stem.rpartition("-")[2])
