"""The Great Expectations suite of each table."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pyarrow as pa

from misstep.records import Arm, Control, Outcome, Purpose, Shape, Unresolved
from misstep.records.errors import ErrorKind
from misstep.records.rows import SPLITS
from misstep.records.taxonomy import MODES
from misstep.storage.tables import row_groups
from misstep.validators.expectations import batched, columns_read, flat, unmet
from misstep.validators.suite_process import Rule

if TYPE_CHECKING:
    from misstep.storage.partitions import Draft


def _given(*columns: str) -> list[Rule]:
    return [("ExpectColumnValuesToNotBeNull", {"column": column}) for column in columns]


def _unique(column: str) -> list[Rule]:
    return [*_given(column), ("ExpectColumnValuesToBeUnique", {"column": column})]


def _among(column: str, values: Any) -> Rule:
    return "ExpectColumnValuesToBeInSet", {"column": column, "value_set": list(get_args(values) or values)}


def _between(column: str, low: float, high: float | None = None) -> Rule:
    return "ExpectColumnValuesToBeBetween", {"column": column, "min_value": low, "max_value": high}


def _at_least(larger: str, smaller: str, or_equal: bool = True) -> Rule:
    given = {"column_A": larger, "column_B": smaller, "or_equal": or_equal}
    return "ExpectColumnPairValuesAToBeGreaterThanB", given | {"ignore_row_if": "either_value_is_missing"}


_ORIGIN = _among("origin", ("natural", "injected", "imported"))
_MODE = _among("failure_mode", MODES)
_SOURCES = ("fault", "explainer", "analyzer", "judge", "source", "review")
_RUN = [*_unique("id"), *_given("domain", "task_id", "question", "gold_answer", "final_answer", "steps")]
_PROOF = [
    _between("p_value", 0, 1),
    _at_least("faulty_runs", "faulty_successes"),
    _at_least("fixed_runs", "fixed_successes"),
]
_LABEL = [
    _ORIGIN,
    _MODE,
    _among("evidence", ("replay", "consensus", "source", "review")),
    _among("review", ("accepted", "corrected")),
    _among("shape", Shape),
    _among("reason_source", _SOURCES),
    _among("mode_source", _SOURCES),
    _among("explained_mode", MODES),
    _between("decisive_step", 0),
    _at_least("steps", "decisive_step", or_equal=False),
    *_PROOF,
]
_MISTAKES = [*_given("run_id", "step", "agent", "decisive", "trial", "p_value"), _ORIGIN, *_PROOF]
_REPLAYS = [
    *_given("run_id", "trial", "outcome"),
    _among("outcome", Outcome),
    _among("arm", Arm),
    _among("purpose", (*get_args(Purpose), "rejected")),
    _between("step", 0),
]
_VOTES = [*_given("run_id", "judge"), _between("step", 0), _MODE]

STAGE_SUITES: dict[str, list[Rule]] = {
    "tasks": [
        *_unique("id"),
        ("ExpectColumnValueLengthsToBeBetween", {"column": "question", "min_value": 1}),
    ],
    "runs": [
        *_unique("id"),
        *_given("task_id", "tape"),
        _among("outcome", Outcome),
        _among("error", ErrorKind),
    ],
    "attempts": [*_given("parent_id", "fault"), _between("step", 0)],
    "planted": [*_unique("run_id"), _MODE],
    "confirmed": [*_unique("run_id"), _among("shape", Shape)],
    "unsettled": [*_unique("run_id"), _among("why", Unresolved)],
    "source_labels": [*_unique("run_id"), _MODE],
    "replays": _REPLAYS,
    "votes": _VOTES,
    "checks": [*_given("task_id", "result"), _among("control", Control)],
}
LABEL_SUITES: dict[str, list[Rule]] = {
    "runs": [*_RUN, *_LABEL, _among("split", SPLITS)],
    "tapes": _unique("run_id"),
}
RELEASE_SUITES: dict[str, list[Rule]] = {
    "failures": [*_RUN, *_LABEL, *_given("decisive_step", "decisive_agent", "origin", "evidence", "shape")],
    "mistakes": _MISTAKES,
    "successes": _RUN,
    "unresolved": [*_RUN, *_given("why"), _ORIGIN, _among("why", Unresolved)],
    "replays": _REPLAYS,
    "votes": _VOTES,
    "tapes": _unique("run_id"),
    "snapshots": _given("run_id", "name"),
}


def check_stage(stage: str, draft: "Draft") -> list[str]:
    suites = LABEL_SUITES if stage == "labels" else STAGE_SUITES
    return [
        line
        for name in sorted(draft.rows.keys() & suites.keys())
        for line in unmet(name, suites[name], _flat_rows(draft.path(name), suites[name]))
    ]


def _flat_rows(path: Path, rules: list[Rule]) -> Iterator[pa.Table]:
    return batched(flat(group, rules) for group in row_groups(path, sorted(columns_read(rules))))
