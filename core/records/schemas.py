"""How each record is stored in a partition. A change here needs a new version and a migration."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from misstep.records import Attempt, Case, Replay, Run, Task, Vote

PARTITION_VERSION = 1
TEXT, INT, FLAG, REAL = pa.string(), pa.int64(), pa.bool_(), pa.float64()


def schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items())


def struct(**fields: pa.DataType) -> pa.DataType:
    return pa.struct(fields.items())


def list_of(item: pa.DataType) -> pa.DataType:
    """Named as Parquet names it, so that a schema read back equals the one written."""
    return pa.list_(pa.field("element", item))


ACTION = struct(text=TEXT, calls=list_of(struct(id=TEXT, name=TEXT, arguments=TEXT)))
ENTRY = struct(
    agent=TEXT,
    kind=TEXT,
    action=ACTION,
    request=TEXT,
    model=TEXT,
    seed=INT,
    began=INT,
    ended=INT,
    edited=FLAG,
    encoding=TEXT,
)
TALLY = struct(faulty_successes=INT, faulty_runs=INT, fixed_successes=INT, fixed_runs=INT)

SCHEMAS: dict[type, pa.Schema] = {
    Task: schema(id=TEXT, question=TEXT, answer=TEXT, context=TEXT, hidden=TEXT),
    Run: schema(
        id=TEXT, task_id=TEXT, outcome=TEXT, answer=TEXT, tape=list_of(ENTRY), feedback=TEXT, error=TEXT
    ),
    Attempt: schema(
        task_id=TEXT, parent_id=TEXT, fault=TEXT, step=INT, result=TEXT, run_id=TEXT, error=TEXT, detail=TEXT
    ),
    Case: schema(
        task_id=TEXT,
        run_id=TEXT,
        origin=TEXT,
        step=INT,
        fixed=ACTION,
        repair_source=TEXT,
        parent_id=TEXT,
        fault=TEXT,
        failure_mode=TEXT,
        reason=TEXT,
        trial=TEXT,
        tally=TALLY,
        p_value=REAL,
        unresolved=TEXT,
        detail=TEXT,
        error=TEXT,
    ),
    Replay: schema(
        task_id=TEXT,
        run_id=TEXT,
        purpose=TEXT,
        step=INT,
        arm=TEXT,
        trial=TEXT,
        index=INT,
        outcome=TEXT,
        final_answer=TEXT,
        calls=INT,
        action=ACTION,
        error=TEXT,
        detail=TEXT,
    ),
    Vote: schema(
        task_id=TEXT,
        run_id=TEXT,
        judge=INT,
        model=TEXT,
        protocol=TEXT,
        step=INT,
        failure_mode=TEXT,
        reason=TEXT,
        abstention=TEXT,
        reply=TEXT,
        error=TEXT,
        detail=TEXT,
    ),
}
RECORDS: dict[str, type] = {
    "tasks": Task,
    "runs": Run,
    "attempts": Attempt,
    "cases": Case,
    "replays": Replay,
    "votes": Vote,
}
"""The record in each table, by the table's name."""


@cache
def _adapter(record: type) -> TypeAdapter[Any]:
    return TypeAdapter(list[record])  # type: ignore[valid-type]


def to_dicts(record: type, records: Sequence[Any]) -> list[dict[str, Any]]:
    dicts: list[dict[str, Any]] = _adapter(record).dump_python(list(records))
    return dicts


def from_dicts(record: type, dicts: Sequence[dict[str, Any]]) -> list[Any]:
    records: list[Any] = _adapter(record).validate_python(dicts)
    return records


def to_table(record: type, records: Sequence[Any]) -> pa.Table:
    return pa.Table.from_pylist(to_dicts(record, records), SCHEMAS[record])
