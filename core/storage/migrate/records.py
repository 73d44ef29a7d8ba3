"""Turns one task's old rows into today's records.

Formats 1 and 2 had one kind of row, the case, for a failed run in any state. `repairs` gave a natural failure
its first candidate, and `replays` finished the search.
"""

from collections.abc import Collection, Iterable, Mapping

from misstep.labelling.stages.base import StageOutput
from misstep.records import (
    Attempt,
    Check,
    Confirmed,
    Explanation,
    Mistake,
    Planted,
    Replay,
    Reviewed,
    Run,
    Searched,
    Tally,
    Unsettled,
    Vote,
)
from misstep.records.schemas import from_rows
from misstep.records.tape import Row, action_of
from misstep.storage.migrate.tapes import tape_of, whole_action
from misstep.storage.migrate.versions import Tables


def converted(old: Mapping[str, Tables], domain: str, cached: Collection[str]) -> dict[str, StageOutput]:
    """Each stage of today that these stages give whole. `cached` has the runs whose verdict is in doubt."""
    new = {stage: _plain_records(tables) for stage, tables in old.items()}
    if "injections" in old:
        new["injections"].planted = [_planted(case) for case in old["injections"].get("cases", ())]
    proposed = {case["run_id"]: case for case in old.get("repairs", {}).get("cases", ())}
    settled = {case["run_id"]: case for case in old.get("replays", {}).get("cases", ())}
    natural = [settled.get(run, case) for run, case in proposed.items()]
    if not all(case["unresolved"] or case["tally"] for case in natural):
        # A search that had not ended goes on from its journalled replays.
        return {stage: new[stage] for stage in new.keys() - {"repairs", "replays"}}
    for case in natural:
        new["repairs"].add_verdict(_verdict(case, domain, cached))
        new["repairs"].searches += _searches(proposed[case["run_id"]], case)
    for run, case in settled.items():
        if run not in proposed:
            new["replays"].add_verdict(_verdict(case, domain, cached))
        if run not in cached:
            _add_what_followed(new["replays"], case)
    if proposed and "replays" in new:
        _move_searches(new["replays"], new["repairs"], proposed)
    return new


def _plain_records(tables: Tables) -> StageOutput:
    """A field that has gone is ignored, and one that has come takes its default."""
    return StageOutput(
        runs=[_run(row) for row in tables.get("runs", ())],
        attempts=from_rows(Attempt, tables.get("attempts", [])),
        replays=from_rows(Replay, tables.get("replays", [])),
        votes=from_rows(Vote, tables.get("votes", [])),
        checks=from_rows(Check, tables.get("checks", [])),
    )


def _run(row: Row) -> Run:
    ending = {name: row[name] for name in ("id", "task_id", "outcome", "answer", "feedback", "error")}
    return Run(**ending, tape=tape_of(row))


def _planted(case: Row) -> Planted:
    names = ("task_id", "run_id", "parent_id", "fault", "step", "failure_mode", "reason")
    return Planted(**{name: case[name] for name in names}, original=action_of(whole_action(case["fixed"])))


def _mistake(proof: Row, reason: str | None = None) -> Mistake:
    fixed, tally = action_of(whole_action(proof["fixed"])), Tally(**proof["tally"])
    return Mistake(
        proof["step"], fixed, proof["repair_source"], proof["trial"], tally, proof["p_value"], reason
    )


def _verdict(case: Row, domain: str, cached: Collection[str]) -> Confirmed | Unsettled:
    task, run = case["task_id"], case["run_id"]
    if run in cached:
        return Unsettled(task, run, "cached_verdict", _how_to_confirm(case, domain), case["error"])
    if case["unresolved"]:
        return Unsettled(task, run, case["unresolved"], case["detail"], case["error"])
    # An injected run's reason is its fault's.
    reason = case["reason"] if case["origin"] == "natural" else None
    shape, drops = case.get("shape", "unknown"), tuple(case.get("other_drops", ()))
    return Confirmed(task, run, _mistake(case, reason), shape, drops)


def _how_to_confirm(case: Row, domain: str) -> str:
    found = f"It was unresolved then too ({case['unresolved']})."
    if not case["unresolved"]:
        counts = "{faulty_successes} of {faulty_runs} faulty and {fixed_successes} of {fixed_runs} fixed"
        found = f"Its label was on step {case['step']}: {counts.format(**case['tally'])} replays succeeded."
    return (
        "An earlier Misstep graded only one of the runs that gave the same answer, so this run and its "
        f"replays may have another run's verdict. {found} To confirm the labels by replay, "
        f"run `misstep build --redo {domain}`."
    )


def _searches(proposed: Row, settled: Row) -> list[Searched]:
    """Format 1 kept no record of a search."""
    if not proposed.get("search"):
        return []
    return [Searched(proposed["task_id"], proposed["run_id"], tuple(settled["steered_by"]))]


def _add_what_followed(output: StageOutput, case: Row) -> None:
    """The explanation of a label, and the trial of a reviewed step. Format 1 had neither."""
    if case.get("explanation"):
        output.explanations.append(Explanation(case["task_id"], case["run_id"], **case["explanation"]))
    if case.get("moved"):
        output.reviewed.append(Reviewed(case["task_id"], case["run_id"], _mistake(case["moved"])))


def _move_searches(replays: StageOutput, repairs: StageOutput, runs: Iterable[str]) -> None:
    """The controls served both halves of a search, so both stages keep them."""
    natural = set(runs)
    repairs.replays += [replay for replay in replays.replays if replay.run_id in natural]
    replays.replays = [replay for replay in replays.replays if replay.run_id not in natural]
    repairs.checks += [check for check in replays.checks if check not in repairs.checks]
