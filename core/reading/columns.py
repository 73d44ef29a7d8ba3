"""The columns that a reader is asked for, and how their names are matched."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from misstep.records.errors import InputError, suggest


@dataclass(frozen=True, slots=True)
class Column:
    key: str
    """What a row calls it, whatever the file does."""
    names: tuple[str, ...]
    """What the file may call it, best first."""
    required: bool = True
    setting: str | None = None
    """The recipe key that names it, if the user can choose."""

    @classmethod
    def chosen(cls, key: str, name: str | None, usual: tuple[str, ...], required: bool = True) -> Self:
        """The column that the recipe's `key` names, which must exist, or else one with a usual name."""
        if name:
            return cls(key, (name,), True, key)
        return cls(key, usual, required, key)


def plain(name: str) -> str:
    """`Task ID `, `task_id` and `task-id` are one name."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def missing(header: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    present = set(map(plain, header))
    return [each for each in columns if each.required and present.isdisjoint(map(plain, each.names))]


def locate(header: Sequence[str], columns: Sequence[Column], where: str) -> dict[str, int]:
    """The position of each column that is there. An exact name beats one in another case."""
    plain_header = list(map(plain, header))
    found = {}
    for column in columns:
        for name in column.names:
            wanted = plain(name)
            places = [at for at, each in enumerate(plain_header) if each == wanted]
            places = [at for at in places if header[at] == name] or places
            # A column that nobody asked for is no reason to refuse the file.
            if len(places) > 1 and column.key.startswith(("option", "functions")) and not column.required:
                break
            if len(places) > 1:
                raise InputError(
                    f"{where}: columns {places[0] + 1} and {places[1] + 1} are both named {name!r}. "
                    "Rename one of them."
                )
            if places:
                found[column.key] = places[0]
                break
    return found


def require(header: Sequence[str], columns: Sequence[Column], where: str) -> None:
    lacking = missing(header, columns)
    if not lacking:
        return
    name, setting = lacking[0].names[0], lacking[0].setting
    known = [each.strip()[:60] for each in header if each.strip()]
    fix = "Is this the right file for the preset?"
    if setting:
        fix = f"Name the right column with tasks.{setting}."
    raise InputError(f"{where}: there is no column {name!r}. {suggest(name, known)} {fix}")


@dataclass(frozen=True, slots=True)
class Request:
    name: str
    """What messages call the file."""
    columns: tuple[Column, ...]
    sheet: str | None = None
    warnings: list[str] = field(default_factory=list)
    """The reader adds to these."""
    encoding: str | None = None
