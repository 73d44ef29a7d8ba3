"""Runs a user's command on this machine, with bounded output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from misstep.processes.supervisor import Guarded, supervise_in_thread

MAX_STDOUT_BYTES = 2**20
_KEPT_STDERR_BYTES = 2**16


@dataclass(frozen=True, slots=True)
class Exit:
    status: int | None
    """Negative for a signal. None if the command had to be stopped."""
    stdout: str | None
    """None if there was too much of it."""
    stderr: str
    """Only the end."""

    @classmethod
    def of(cls, status: int | None, stdout: bytes, stderr: bytes) -> Self:
        said = stderr[-_KEPT_STDERR_BYTES:].decode(errors="replace")
        if len(stdout) > MAX_STDOUT_BYTES:
            return cls(status, None, said)
        return cls(status, stdout.decode("utf-8-sig", "replace"), said)


async def run_process(
    arguments: Sequence[str], folder: Path, variables: Mapping[str, str], stdin: bytes
) -> Exit:
    """However this ends, the whole process tree is dead. Raises OSError if the program cannot be started."""
    child = Guarded(arguments, variables, folder=folder)
    child.send(stdin, last=True)

    def limit_output() -> None:
        del child.stderr[:-_KEPT_STDERR_BYTES]
        if len(child.stdout) > MAX_STDOUT_BYTES:
            del child.stdout[MAX_STDOUT_BYTES + 1 :]
            child.stop()

    await supervise_in_thread(child, limit_output)
    return Exit.of(child.status, bytes(child.stdout), bytes(child.stderr))
