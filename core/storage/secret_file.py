"""Marks of the secrets that an output folder holds, so that later builds still hide them."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from misstep.records.errors import InputError
from misstep.records.marks import Marks
from misstep.records.spellings import as_bytes, as_text, in_json, usual_spellings
from misstep.storage.files import replacing
from misstep.storage.mirror import editing, pull

FILE = "secret_marks.json"


class Remembered(BaseModel):
    format_version: int = 1
    marks: Marks = Field(default_factory=lambda: Marks(os.urandom(16).hex()))
    checked: list[str] = []
    """The rules, and the names of the variables, that all stored work has been checked against."""
    leaks: int = 0
    """How often that check has found a secret in the latest release."""


class SecretFile:
    """A secret gets a mark only once the folder holds it in the clear, so its mark gives nothing away."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / FILE
        self._met: set[bytes] = set()
        self.stored = _read(self._path)

    def refresh(self) -> None:
        if self._path.exists():
            self.stored = _read(self._path)

    def remember(self, secret: str, spelling: bytes) -> None:
        """`spelling` is how the secret stood in a text, or in the JSON of one."""
        if spelling in self._met:
            return
        text = as_text(spelling)
        forms = usual_spellings(secret) | {text, in_json(text)}
        with suppress(ValueError):
            forms.add(json.loads(f'"{text}"'))
        if self.stored.marks.adding(map(as_bytes, forms)) != self.stored.marks:
            with self._editing():
                self._write(marks=self.stored.marks.adding(map(as_bytes, forms)))
        self._met.add(spelling)

    def note_checked(self, names: Iterable[str], leaked: bool) -> None:
        with self._editing():
            self._write(checked=sorted({*self.stored.checked, *names}), leaks=self.stored.leaks + leaked)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Another run may have added marks."""
        with editing(self._out, FILE):
            self.refresh()
            yield

    def _write(self, **values: object) -> None:
        stored = self.stored.model_copy(update=values)
        with replacing(self._path) as draft:
            draft.write_text(stored.model_dump_json(indent=1), encoding="utf-8")
        self.stored = stored


def marks_in(out: Path) -> Marks:
    pull(out, FILE)
    return _read(out / FILE).marks


def marks_beside(release: Path) -> Marks:
    """Those of the output folder that holds this release, if it lies in one."""
    return marks_in(release.parent.parent)


def _read(path: Path) -> Remembered:
    try:
        return Remembered.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return Remembered()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError:
        raise InputError(
            f"{path} is damaged, so earlier secrets might be published. Restore it, or delete it: "
            "the next build then learns them again from where the labels and releases have [key]."
        ) from None
