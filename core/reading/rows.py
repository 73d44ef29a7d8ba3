"""One row of a source, and its values as the text and JSON that a task holds."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from misstep.reading import limits
from misstep.reading.numbers import spell
from misstep.records.ids import digest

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
                return str(flag).lower()
            case int(number) | float(number):
                return spell(Decimal(str(number)))
        raise RowProblem(f"the {key} is a list or an object. Give one text or number.")

    def text(self, key: str) -> str:
        """The cell as trimmed text, which must not be empty."""
        text = self.raw(key).strip()
        if not text:
            raise RowProblem(f"the {key} is missing. Fill it in, or remove the row.")
        return text

    def lines(self, key: str) -> list[str]:
        """A cell that holds a text or a list of them."""
        value = self.value(key)
        if value is None:
            return []
        lines: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(line, str) for line in lines):
            raise RowProblem(f"the {key} must be a text or a list of texts.")
        return lines

    def id(self, *content: str) -> str:
        """The source's id, or else one that does not depend on where the row stands."""
        if "id" in self.cells:
            return self.text("id")
        return digest(*content)


def _checked(value: object, key: str, depth: int) -> object:
    if isinstance(value, str):
        return _checked_text(value, key)
    if depth > limits.MAX_DEPTH:
        raise RowProblem(f"the {key} is nested more than {limits.MAX_DEPTH} levels deep. Flatten it.")
    match value:
        case None | int():
            return value
        case float() | Decimal():
            return _checked_number(value, key)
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
            return _checked_text(_decoded(value, key), key)
    return _checked_text(str(value), key)


def _checked_number(number: float | Decimal, key: str) -> float | None:
    if math.isinf(number):
        raise RowProblem(f"the {key} holds an infinite number. Write it as text.")
    return None if math.isnan(number) else float(number)


def _decoded(data: bytes, key: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise RowProblem(f"the {key} holds binary data. Only text can be used.") from None


def _checked_text(text: str, key: str) -> str:
    if len(text) > limits.MAX_FIELD:
        raise RowProblem(
            f"the {key} is longer than the limit of {limits.MAX_FIELD:,} characters. Shorten it."
        )
    text = text.rstrip("\0")  # The padding of a fixed-width export.
    found = _NOT_TEXT.search(text)
    if found:
        what = "a NUL" if found[0] == "\0" else "half of a surrogate pair"
        raise RowProblem(
            f"the {key} holds {what} (U+{ord(found[0]):04X}) at character {found.start() + 1}. Remove it."
        )
    return text
