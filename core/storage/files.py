"""Writing files so that a reader sees all of one or none of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from misstep.records.errors import MisstepError
from misstep.records.ids import file_sha256

SPARE = ".spare"
_SPARE_BYTES = 2**20


@contextmanager
def explained_writes(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MisstepError(
            f"Cannot write {place}: {os.strerror(error.errno) if error.errno else error}. "
            "Finished work is kept; fix this and run the same command."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path`."""
    draft = path.with_name(f".{path.name}.draft")
    with explained_writes(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def link_or_copy(file: Path, second_name: Path) -> None:
    try:
        os.link(file, second_name)
    except OSError:
        shutil.copyfile(file, second_name)


def keep_spare_room(out: Path) -> None:
    """Deleting from the journal takes some room. On a full disk, `misstep clean` gets it from this file."""
    if not (out / SPARE).exists():
        with replacing(out / SPARE) as draft:
            draft.write_bytes(os.urandom(_SPARE_BYTES))  # Some disks would compress zeros.


def sha256_of(path: Path) -> str:
    """Reads the file only if it has changed since the last time."""
    status = path.stat()
    return _remembered_sha256(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=100_000)
def _remembered_sha256(path: Path, *identity: int) -> str:
    return file_sha256(path)
