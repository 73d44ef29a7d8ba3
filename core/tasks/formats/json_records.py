"""JSON and JSON Lines: a list of objects, one object after another, or an object around such a list."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

from misstep.reading.json_values import TOO_DEEP, values_in
from misstep.records.errors import InputError
from misstep.tasks import limits
from misstep.tasks.columns import Request, locate, missing, require
from misstep.tasks.rows import Row, Unreadable

Record = tuple[str, object]


def read_json(text: str, request: Request) -> Iterator[Row]:
    records = _records(text, request.name)
    head = list(islice(records, limits.HEADER_ROWS))
    if len(head) == 1 and (inner := _wrapped(head[0][1], request)):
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


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                values[key] = Unreadable(f"has the key {key!r} twice. Keep one.")
    return values


def _records(text: str, name: str) -> Iterator[Record]:
    for found in values_in([text], limits.MAX_BYTES, json.JSONDecoder(object_pairs_hook=_object)):
        place = f"record {found.number} (line {found.line})" if found.number else f"line {found.line}"
        if problem := found.problem:
            problem = f"nested more than {limits.MAX_DEPTH} levels deep" if problem == TOO_DEEP else problem
            raise InputError(f"{name}, {place}: {problem}. Fix it there.")
        yield place, found.value
