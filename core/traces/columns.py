"""The fields of a record that a recipe names, and the file of outcomes that it joins to them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from misstep.reading.columns import Column, Request
from misstep.reading.files import local_path
from misstep.reading.rows import RowProblem
from misstep.reading.tables.files import read_file
from misstep.recipe.tasks import OutcomeFile, TraceSource
from misstep.records.errors import InputError
from misstep.traces.documents import whole_file
from misstep.traces.endings import settled
from misstep.traces.outcomes import as_outcome, outcome_of
from misstep.traces.records import BadRecord, Trace, TraceOutcome
from misstep.traces.values import clean, has, parsed, text_of

_IDS = ("task_id", "instance_id", "id")
_OUTCOMES = ("outcome", "reward", "success", "resolved", "passed", "is_correct", "correct")
_REPORT: dict[str, TraceOutcome] = {
    "resolved_ids": "success",
    "unresolved_ids": "failure",
    "empty_patch_ids": "failure",
    "error_ids": "error",
}
_SAY_NOTHING = ("submitted_ids", "completed_ids")


class Columns:
    def __init__(self, source: TraceSource, folder: Path) -> None:
        self._source = source
        self.file: Path | None = None
        self._joined: dict[str, TraceOutcome] = {}
        if source.outcomes:
            with local_path(source.outcomes.path, folder) as self.file:
                self._joined = _read_outcomes(self.file, source.outcomes)
        self._used: set[str] = set()

    @property
    def unused(self) -> list[str]:
        return [key for key, outcome in self._joined.items() if key not in self._used and outcome != "error"]

    def run_in(self, record: Any) -> Any:
        """The record, as one whose `messages` are those that the recipe names."""
        source = self._source
        if not source.messages:
            return record
        run = parsed(_field(record, source.messages, "messages"))
        if not isinstance(run, dict | list):
            raise BadRecord(f"its `{source.messages}` is neither a list of messages nor a run")
        plain = {key: value for key, value in record.items() if not isinstance(value, list)}
        if isinstance(run, list):
            run = {"messages": run}
        return plain | run

    def applied(self, trace: Trace, record: Any) -> Trace:
        source, outcome = self._source, None
        if source.task_id:
            trace = replace(trace, task_id=_text(record, source.task_id, "task_id"))
        if source.question:
            trace = replace(trace, question=_text(record, source.question, "question"))
        if source.outcome:
            outcome = _stated(_field(record, source.outcome, "outcome"))
        if source.outcomes:
            key = trace.task_id
            if source.outcomes.on:
                key = _text(record, source.outcomes.on, "outcomes.on")
            outcome = self._take_outcome(key) or outcome
        if trace.label and outcome == "success":
            raise BadRecord("it has a label, but the outcome that the recipe names is a success")
        if trace.label or not outcome:
            return trace
        return replace(trace, outcome=settled(outcome, trace.outcome == "error"))

    def _take_outcome(self, key: str) -> TraceOutcome | None:
        if key in self._used:
            raise InputError(
                f"outcomes: several runs have the id {key!r}, which has one outcome. "
                "Name a field that tells the runs apart, in outcomes.on."
            )
        if key in self._joined:
            self._used.add(key)
        return self._joined.get(key)


def _field(record: Any, path: str, key: str) -> Any:
    """By its name, or by names and list positions with dots between them."""
    if has(record, path):
        return record[path]
    for name in path.split("."):
        record = parsed(record)
        try:
            record = record[int(name) if isinstance(record, list) else name]
        except (LookupError, TypeError, ValueError):
            # A run that nothing graded may lack its outcome.
            if key == "outcome":
                return None
            raise BadRecord(f"it has no `{path}`, which traces.{key} names") from None
    return record


def _text(record: Any, path: str, key: str) -> str:
    text = clean(text_of(_field(record, path, key)))
    if not text:
        raise BadRecord(f"its `{path}` is empty")
    return text


def _stated(value: Any) -> TraceOutcome:
    outcome = outcome_of(value) if isinstance(value, dict) else as_outcome(value)
    if outcome == "unknown" and value not in (None, "", "unknown") and value == value:
        raise BadRecord(
            f"its outcome {text_of(value)[:40]!r} is neither a score nor a word such as pass or fail"
        )
    return outcome


def _reported(report: dict[str, Any]) -> dict[str, TraceOutcome]:
    """SWE-bench lists a run as unresolved and again under what went wrong, such as `infra_failure_ids`."""
    found = {text_of(key): outcome for name, outcome in _REPORT.items() for key in report.get(name, ())}
    for name, keys in report.items():
        if name.endswith("_ids") and name not in (*_REPORT, *_SAY_NOTHING):
            found |= {
                key: settled(found.get(key, "unknown"), broken=True) for key in map(text_of, keys or ())
            }
    return found


def _read_outcomes(path: Path, spec: OutcomeFile) -> dict[str, TraceOutcome]:
    """A table, an object by id, or SWE-bench's report."""
    with suppress(BadRecord):
        data = path.suffix == ".json" and whole_file(path)
        if isinstance(data, dict) and not (spec.id or data.keys() & _IDS):
            return _by_id(data, spec.outcome)
    return _in_table(path, spec)


def _by_id(data: dict[str, Any], field: str | None) -> dict[str, TraceOutcome]:
    if data.keys() & _REPORT.keys():
        return _reported(data)
    if field:
        data = {key: _field(value, field, "outcome") for key, value in data.items()}
    return {key: _stated(value) for key, value in data.items()}


def _in_table(path: Path, spec: OutcomeFile) -> dict[str, TraceOutcome]:
    columns = (Column.chosen("id", spec.id, _IDS), Column.chosen("outcome", spec.outcome, _OUTCOMES))
    found: dict[str, TraceOutcome] = {}
    try:
        for row in read_file(path, Request(str(path), columns)):
            try:
                if row.problem:
                    raise BadRecord(row.problem)
                outcome = _stated(row.value("outcome"))
                if found.setdefault(row.text("id"), outcome) != outcome:
                    raise BadRecord(f"the id {row.text('id')!r} has two outcomes")
            except (BadRecord, RowProblem) as problem:
                raise InputError(f"{path}, {row.place}: {str(problem).rstrip('.')}.") from None
    except InputError as error:
        said = str(error).replace("with tasks.", "with outcomes.")
        said = said.partition(", or name its encoding")[0]
        raise InputError(f"outcomes: {said}") from None
    return found
