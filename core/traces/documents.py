"""The records in one file: JSON, JSON Lines, Parquet, or the samples of an Inspect `.eval` archive."""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from misstep.reading import files, parquet
from misstep.reading.json_values import TOO_DEEP, TOO_LONG, Value, values_in
from misstep.traces.formats import begins_a_run
from misstep.traces.records import BadRecord
from misstep.traces.values import MAX_DEPTH, SURROGATE, too_deep

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

MAX_CHARACTERS = 256 * 2**20
"""Of one record."""
MAX_ROW_GROUP = 2**32
WHOLE_FILE = "the whole file"
DAMAGE = (*files.DAMAGE, zipfile.BadZipFile, RuntimeError, ValueError)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_PROBLEMS = {TOO_DEEP: _TOO_DEEP, TOO_LONG: "it holds a number too long to read"}


@dataclass(frozen=True, slots=True)
class Item:
    place: str
    value: Any
    """Where there is a problem, the text that has it, or None."""
    problem: str | None = None


def items_in(path: Path) -> Iterator[Item]:
    """A file that breaks off is read up to there."""
    place = WHOLE_FILE
    try:
        if not path.is_file():
            raise OSError("not a regular file")
        with files.unpacked(path) as file:
            head = files.head_of(file)
            read = (
                _samples
                if head.startswith(b"PK\x03\x04")
                else _rows
                if head[:4] == parquet.MAGIC
                else _values
            )
            for item in read(file):
                place = "the rest of the file"
                yield item
    except DAMAGE as error:
        yield Item(place, None, f"it cannot be read ({getattr(error, 'strerror', None) or error})")
    else:
        if place == WHOLE_FILE:
            yield Item(place, None, "it holds no records")


def whole_file(path: Path) -> Any:
    """Its one value or, if it has several, their list."""
    items = list(items_in(path))
    for item in (item for item in items if item.problem):
        raise BadRecord(f"{path.name}, {item.place}: {item.problem}")
    return items[0].value if len(items) == 1 else [item.value for item in items]


def _values(file: BinaryIO) -> Iterable[Item]:
    chunks = iter(partial(files.as_text(file).read, 2**20), "")
    stray = False
    for found in values_in(chunks, MAX_CHARACTERS, is_one_value=begins_a_run):
        if found.number or isinstance(found.value, dict | list) or found.text[:1] in ("{", "["):
            stray = False
            yield _item(found)
        elif not stray:
            # One is enough for a stretch of text that is no JSON.
            stray = True
            yield _item(found if found.problem else replace(found, problem="not a JSON object or list"))


def _item(found: Value) -> Item:
    place = f"record {found.number}" if found.number else f"line {found.line}"
    if problem := found.problem:
        said = _PROBLEMS.get(problem) or problem.replace("not valid", "not", 1)
        place = f"{place} onwards" if (found.number or 0) > 1 else f"line {found.line}"
        return Item(place, found.text, said if said.startswith(("it ", "the ")) else f"it is {said}")
    if not found.text.isascii() and SURROGATE.search(found.text):
        return Item(place, found.text, "it is not UTF-8; save it as UTF-8")
    return Item(place, found.text, _TOO_DEEP) if too_deep(found.value) else Item(place, found.value)


def _rows(file: BinaryIO) -> Iterable[Item]:
    for number, row in enumerate(parquet.parquet_rows(file, MAX_ROW_GROUP), 1):
        # A row has every field that any row has, as a null.
        plain = json.loads(
            json.dumps(row, default=lambda v: v.decode(errors="replace") if isinstance(v, bytes) else str(v)),
            object_hook=lambda fields: {k: v for k, v in fields.items() if v is not None or k == "content"},
        )
        yield Item(f"row {number}", plain)


def _samples(file: BinaryIO) -> Iterable[Item]:
    with zipfile.ZipFile(file) as archive:
        # A sample that was retried is written again under the same name, and the last one counts.
        names = sorted({n for n in archive.namelist() if n.startswith("samples/") and n.endswith(".json")})
        if not names:
            yield Item(WHOLE_FILE, None, "it is a ZIP archive with no Inspect samples; unpack it first")
        for name in names:
            try:
                with archive.open(name) as member:
                    yield from (
                        Item(name, item.value, item.problem) for item in _values(cast(BinaryIO, member))
                    )
            except DAMAGE as error:
                yield Item(name, None, f"it cannot be unpacked ({error})")
