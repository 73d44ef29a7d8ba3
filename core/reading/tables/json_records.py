"""JSON and JSON Lines: a list of objects, one object after another, or an object around such a list."""

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice

from misstep.reading import limits
from misstep.reading.columns import Request, locate, missing, require
from misstep.reading.json_values import TOO_DEEP, JsonReader
from misstep.reading.rows import Row, Unreadable
from misstep.records.errors import InputError

Record = tuple[str, object]


def read_json(text: str, request: Request) -> Iterator[Row]:
    records = _records(text, request.name)
    head = list(islice(records, limits.HEADER_ROWS))
    inner = len(head) == 1 and _wrapped(head[0][1], request)
    if inner:
        records = ((f"record {number}", record) for number, record in enumerate(inner, 1))
        head = list(islice(records, limits.HEADER_ROWS))
    keys = list({key: None for _, record in head if isinstance(record, dict) for key in record})
    if keys:
        require(keys, request.columns, request.name)

    @lru_cache(maxsize=256)
    def names(own: tuple[str, ...]) -> dict[str, str]:
        return {key: own[at] for key, at in locate(own, request.columns, request.name).items()}

    # A column that some records have is missing from the others, rather than absent from the file.
    blank = {column.key: None for key in keys for column in request.columns if column.key in names((key,))}
    for place, record in chain(head, records):
        if not isinstance(record, dict):
            yield Row(request.name, place, {}, 'expected an object, like {"question": ..., "answer": ...}.')
        elif record:
            cells = {key: record[name] for key, name in names(tuple(record)).items()}
            yield Row(request.name, place, blank | cells)


def _wrapped(record: object, request: Request) -> list[object]:
    """The list in `{"version": 1, "data": [...]}`."""
    if not isinstance(record, dict) or not missing(list(record), request.columns):
        return []
    lists = {
        key: each
        for key, each in record.items()
        if isinstance(each, list) and each and isinstance(each[0], dict)
    }
    fitting = {key: each for key, each in lists.items() if not missing(list(each[0]), request.columns)}
    if len(fitting) > 1:
        raise InputError(
            f"{request.name}: has tasks under each of {', '.join(map(repr, fitting))}. Keep one list."
        )
    return next(iter((fitting or lists).values()), [])


def _object(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    """Marks the value of a key that is given twice."""
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            value = Unreadable(f"has the key {key!r} twice. Keep one.")
        fields[key] = value
    return fields


def _records(text: str, name: str) -> Iterator[Record]:
    file = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    for found in JsonReader(limits.MAX_BYTES, _object).values(file):
        place = f"record {found.number}" if found.number else f"line {found.line}"
        if found.problem == TOO_DEEP:
            raise InputError(f"{name}, {place}: nested more than {limits.MAX_DEPTH} levels deep. Flatten it.")
        if found.problem:
            raise InputError(f"{name}, {place}: {found.problem}. Fix it there.")
        yield place, found.value
