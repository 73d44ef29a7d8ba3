"""How each record is stored in a partition. A change here needs a new version and a migration."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from misstep.records import Attempt, Case, Check, Replay, Run, Task, Vote
from misstep.records.tape import Row, pack_tape, unpack_tape

PARTITION_VERSION = 2
TEXT, INT, FLAG, REAL = pa.string(), pa.int64(), pa.bool_(), pa.float64()


def schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items())


def struct(**fields: pa.DataType) -> pa.DataType:
    return pa.struct(fields.items())


def list_of(item: pa.DataType) -> pa.DataType:
    """Named as Parquet names it, so that a schema read back equals the one written."""
    return pa.list_(pa.field("element", item))


_PROVIDER = struct(protocol=TEXT, layout=TEXT)
_FINISH = struct(
    reason=TEXT,
    stop_sequence=TEXT,
    prompt_tokens=INT,
    completion_tokens=INT,
    cached_tokens=INT,
    reasoning_tokens=INT,
    estimated=FLAG,
)
_CALL = struct(id=TEXT, name=TEXT, arguments=TEXT)
ACTION = struct(text=TEXT, calls=list_of(_CALL), reasoning=TEXT, provider=_PROVIDER, finish=_FINISH)
_ENTRY = struct(
    agent=TEXT,
    kind=TEXT,
    action=ACTION,
    request=struct(options=INT, kept=INT, added=list_of(INT)),
    model=TEXT,
    seed=INT,
    began=INT,
    ended=INT,
    edited=FLAG,
    encoding=TEXT,
    role=TEXT,
    snapshot=TEXT,
    opening_snapshot=TEXT,
    diff=TEXT,
)
_PART = struct(kind=TEXT, id=TEXT, name=TEXT, pieces=list_of(INT))
TAPE = {
    "tape": list_of(_ENTRY),
    "messages": list_of(struct(role=TEXT, parts=list_of(_PART), provider=_PROVIDER)),
    "texts": list_of(TEXT),
    "options": list_of(struct(protocol=TEXT, fields=TEXT, tools=TEXT, temperature=REAL)),
}
"""The columns that `pack_tape` fills."""
TALLY = struct(faulty_successes=INT, faulty_runs=INT, fixed_successes=INT, fixed_runs=INT)

SCHEMAS: dict[type, pa.Schema] = {
    Task: schema(id=TEXT, question=TEXT, answer=TEXT, context=TEXT, hidden=TEXT),
    Run: schema(
        id=TEXT,
        task_id=TEXT,
        outcome=TEXT,
        answer=TEXT,
        **TAPE,
        feedback=TEXT,
        error=TEXT,
        cached_verdict=FLAG,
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
        steered_by=list_of(TEXT),
        search=TEXT,
        shape=TEXT,
        other_drops=list_of(INT),
        explanation=struct(model=TEXT, reason=TEXT, mode=TEXT, problem=TEXT),
        moved=struct(step=INT, fixed=ACTION, repair_source=TEXT, trial=TEXT, tally=TALLY, p_value=REAL),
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
        branch=TEXT,
    ),
    Check: schema(
        task_id=TEXT, control=TEXT, result=TEXT, detail=TEXT, remedy=TEXT, served_by=TEXT, retry=FLAG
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
        equal_weight=FLAG,
    ),
}
RECORDS: dict[str, type] = {
    "tasks": Task,
    "runs": Run,
    "attempts": Attempt,
    "cases": Case,
    "replays": Replay,
    "votes": Vote,
    "checks": Check,
}
"""The record in each table, by the table's name."""
_RUN_FIELDS = [name for name in SCHEMAS[Run].names if name not in TAPE]


@cache
def _adapter(record: type) -> TypeAdapter[Any]:
    return TypeAdapter(list[record])  # type: ignore[valid-type]


def to_rows(record: type, records: Sequence[Any]) -> list[Row]:
    if record is Run:
        return [{name: getattr(run, name) for name in _RUN_FIELDS} | pack_tape(run.tape) for run in records]
    rows: list[Row] = _adapter(record).dump_python(list(records))
    return rows


def from_rows(record: type, rows: Sequence[Row]) -> list[Any]:
    if record is Run:
        return [Run(**{name: row[name] for name in _RUN_FIELDS}, tape=unpack_tape(row)) for row in rows]
    records: list[Any] = _adapter(record).validate_python(rows)
    return records
