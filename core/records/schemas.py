"""How each record is stored in a partition. A change of its type needs a new version and a migration."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypedDict

import pyarrow as pa
from pydantic import TypeAdapter

from misstep.records import (
    Attempt,
    Check,
    Confirmed,
    Explanation,
    Outcome,
    Planted,
    Replay,
    Reviewed,
    Run,
    Searched,
    SourceLabel,
    Task,
    Unsettled,
    Vote,
)
from misstep.records.arrow import schema_of
from misstep.records.errors import ErrorKind
from misstep.records.tape import PackedTape, Row, pack_tape, unpack_tape

PARTITION_VERSION = 3


class _RunStart(TypedDict):
    id: str
    task_id: str
    outcome: Outcome
    answer: str


class _StoredRun(_RunStart, PackedTape):
    feedback: str
    error: ErrorKind | None


RECORDS: dict[str, type] = {
    "tasks": Task,
    "runs": Run,
    "attempts": Attempt,
    "planted": Planted,
    "confirmed": Confirmed,
    "unsettled": Unsettled,
    "searches": Searched,
    "source_labels": SourceLabel,
    "explanations": Explanation,
    "reviewed": Reviewed,
    "replays": Replay,
    "votes": Vote,
    "checks": Check,
}
"""The record in each table, by the table's name."""
SCHEMAS: dict[type, pa.Schema] = {Run: schema_of(_StoredRun)}
SCHEMAS |= {record: schema_of(record) for record in RECORDS.values() if record is not Run}
_RUN_FIELDS = [name for name in SCHEMAS[Run].names if name not in PackedTape.__annotations__]


@cache
def _adapter(record: type) -> TypeAdapter[Any]:
    return TypeAdapter(list[record])  # type: ignore[valid-type]


def to_rows(record: type, records: Sequence[Any]) -> list[Row]:
    if not records:
        return []
    if record is Run:
        return [{name: getattr(run, name) for name in _RUN_FIELDS} | pack_tape(run.tape) for run in records]
    rows: list[Row] = _adapter(record).serializer.to_python(list(records))
    return rows


def from_rows(record: type, rows: Sequence[Row]) -> list[Any]:
    if not rows:
        return []
    if record is Run:
        return [Run(**{name: row[name] for name in _RUN_FIELDS}, tape=unpack_tape(row)) for row in rows]
    records: list[Any] = _adapter(record).validator.validate_python(rows)
    return records
