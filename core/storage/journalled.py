"""A stage's records for one task, read from their rows in the journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from misstep.labelling.stages.base import StageOutput
from misstep.records import Entry, Run
from misstep.records.schemas import RECORDS, from_rows
from misstep.records.tape import PackedTape, Tape, unpack_tape
from misstep.storage.tables import Row


@dataclass(slots=True, eq=False)
class Journalled(StageOutput):
    """Records from the journal, with the rows that they were read from."""

    scope: str = ""
    rows: dict[str, list[Row]] = field(default_factory=dict)


def journalled(scope: str, rows: dict[str, list[Row]]) -> Journalled:
    records = records_of({name: table for name, table in rows.items() if name != "runs"})
    return Journalled(**records, runs=[*map(_run_of, rows.get("runs", ()))], scope=scope, rows=rows)


def records_of(rows: dict[str, list[Row]]) -> dict[str, Any]:
    return {name: from_rows(RECORDS[name], table) for name, table in rows.items()}


def _run_of(row: Row) -> Run:
    run: Run = from_rows(Run, [row | {name: [] for name in PackedTape.__annotations__}])[0]
    return replace(run, tape=cast(Tape, _TapeOnDemand(row)))


class _TapeOnDemand(Sequence[Entry]):
    """Writing a stage's tables needs a run's row and its length, and seldom its steps."""

    def __init__(self, row: Row) -> None:
        self._row = row

    def __len__(self) -> int:
        return len(self._row["tape"])

    def __getitem__(self, index: Any) -> Any:
        return self._tape[index]

    @cached_property
    def _tape(self) -> Tape:
        return unpack_tape(self._row)
