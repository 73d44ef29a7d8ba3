"""Builds that share a folder take turns, so they share each model's limit and one local engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from misstep.records.errors import InputError


@contextmanager
def locked(out: Path, say: Callable[[str], None]) -> Iterator[None]:
    """The lock dies with its process, and needs no room on the disk."""
    lock = FileLock(out / ".lock", thread_local=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another build in {out}")
        lock.acquire(poll_interval=0.2)
    except OSError as error:
        raise InputError(f"Cannot use {out} as the output folder: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
