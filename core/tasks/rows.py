"""One row of a source, and its values as the text and JSON that a task holds."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from misstep.records import Task
from misstep.records.ids import digest
from misstep.tasks import limits
from misstep.tasks.columns import Column
from misstep.tasks.numbers import spell

_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")


class RowProblem(Exception):
    """What is wrong with one row, and the fix. Whoever catches it adds the file and the row."""


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands for a cell with no usable value. That matters only if its column is wanted."""

    why: str


@dataclass(frozen=True, slots=True)
class Row:
    file: str
    place: str
    cells: Mapping[str, object]
    """By `Column.key`. An optional column that the file lacks has no entry."""
    problem: str | None = None
    semicolons: bool = False
    """Whether semicolons part the fields, as they do where the comma is the decimal mark."""

    def value(self, key: str) -> object:
        """The cell as a JSON value."""
        return _checked(self.cells.get(key), key, 0)

    def raw(self, key: str) -> str:
        """The cell as text, with its white space. Empty if there is none."""
        value = self.cells.get(key)
        if isinstance(value, Decimal) and value.is_finite():
            return spell(value)
        match self.value(key):
            case None:
                return ""
            case str(text):
                return text
            case bool(flag):
                return "true" if flag else "false"
            case int(number) | float(number):
                return spell(Decimal(str(number)))
        raise RowProblem(f"the {key} is a list or an object. Give one text or number.")

    def text(self, key: str) -> str:
        """The cell as trimmed text, which must not be empty."""
        if text := self.raw(key).strip():
            return text
        raise RowProblem(f"the {key} is missing. Fill it in, or remove the row.")

    def lines(self, key: str) -> list[str]:
        """A cell that holds a text or a list of them."""
        value = self.value(key)
        lines: list[Any] = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(line, str) for line in lines):
            raise RowProblem(f"the {key} must be a text or a list of texts.")
        return lines

    def id(self, *content: str) -> str:
        """The source's id, or else one that does not depend on where the row stands."""
        return self.text("id") if "id" in self.cells else digest(*content)


@dataclass(frozen=True, slots=True)
class Layout:
    """Which columns a source has, and how a row of them becomes a task."""

    columns: tuple[Column, ...]
    make: Callable[[Row], Task]


def _checked(value: object, key: str, depth: int) -> object:
    if isinstance(value, str):
        return _checked_text(value, key)
    if depth > limits.MAX_DEPTH:
        raise RowProblem(f"the {key} is nested more than {limits.MAX_DEPTH} levels deep. Flatten it.")
    match value:
        case None | int():
            return value
        case float() | Decimal():
            if math.isinf(value):
                raise RowProblem(f"the {key} holds an infinite number. Write it as text.")
            return None if math.isnan(value) else float(value)
        case Unreadable(why):
            raise RowProblem(f"the {key} {why}")
        case dict():
            return {_checked_text(str(k), key): _checked(v, key, depth + 1) for k, v in value.items()}
        case list() | tuple():
            return [_checked(each, key, depth + 1) for each in value]
        case datetime() if value.time() == time() and value.tzinfo is None:
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case bytes():
            try:
                return _checked_text(value.decode(), key)
            except UnicodeDecodeError:
                raise RowProblem(f"the {key} holds binary data. Only text can be used.") from None
    return _checked_text(str(value), key)


def _checked_text(text: str, key: str) -> str:
    if len(text) > limits.MAX_FIELD:
        raise RowProblem(
            f"the {key} is longer than the limit of {limits.MAX_FIELD:,} characters. Shorten it."
        )
    text = text.rstrip("\0")  # The padding of a fixed-width export.
    if found := _NOT_TEXT.search(text):
        what = "a NUL" if found[0] == "\0" else "half of a surrogate pair"
        raise RowProblem(
            f"the {key} holds {what} (U+{ord(found[0]):04X}) at character {found.start() + 1}. Remove it."
        )
    return text
