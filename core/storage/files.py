"""Writing files so that a reader sees all of one or none of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from misstep.records.errors import MisstepError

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


def keep_spare_room(out: Path) -> None:
    """Deleting from the journal takes some room. On a full disk, `misstep clean` gets it from this file."""
    if not (out / SPARE).exists():
        with replacing(out / SPARE) as draft:
            draft.write_bytes(os.urandom(_SPARE_BYTES))  # Some disks would compress zeros.
