"""Joins a task's runs, replays and votes into the rows of a release. Replay outranks votes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from misstep.labelling.judges.panel import opinion_of
from misstep.labelling.project import Partition, Project
from misstep.labelling.stages.base import StageOutput
from misstep.recipe.recipe import Recipe
from misstep.records import Case, Replay, Run, Task, Vote
from misstep.records.rows import LABEL_COLUMNS, LABEL_TABLES, split_of
from misstep.records.scrub import Scrubber
from misstep.records.tape import pack_tape
from misstep.search.chance import chance_columns

FUNNEL = (
    "tasks",
    "rollouts",
    "successes",
    "natural_failures",
    "duplicates",
    "errors",
    "unfinished",
    "injected_failures",
    "scrubbed_steps",
)
Row = dict[str, Any]
Account = tuple[str, str | None, str | None]
"""A source, and the mode and the reason that it gives for a step."""

COUNTS = (*FUNNEL, "confirmed")


def label_task(
    project: Project,
    partition: Partition,
    task: Task,
    stages: Mapping[str, StageOutput],
    scrub: Scrubber,
    run_id: str,
) -> tuple[dict[str, list[Row]], Counter[str]]:
    """Every rollout is counted once: as a success, a natural failure, a duplicate, an error or unfinished.

    A row of `branches` has the name of its steps, as `branch`, in their place.
    """
    recipe, traces = project.recipe, project.tasks[partition.domain].traces
    trace = traces[task.id] if traces else None
    split = split_of(scrub(traces.split_by.get(task.id, task.question) if traces else task.question))
    cases = {
        case.run_id: case for name in ("injections", "repairs", "replays") for case in stages[name].cases
    }
    replays, votes = (
        _by_run(stages["repairs"].replays + stages["replays"].replays),
        _by_run(stages["votes"].votes),
    )
    counts = Counter(tasks=1, rollouts=len(stages["rollouts"].runs))
    tables: dict[str, list[Row]] = {name: [] for name in LABEL_TABLES}
    first: dict[object, str] = {}
    twins: dict[str, str] = {}
    rows: dict[str, Row] = {}
    for run in stages["rollouts"].runs + stages["injections"].runs:
        case = cases.get(run.id)
        injected = case is not None and case.origin == "injected"
        if run.error:
            counts["unfinished" if run.error == "budget" else "errors"] += 1
            continue
        # Two runs that differ only in a home folder are one run once they are scrubbed.
        scrubbed = [(entry.agent, scrub(entry.action.content)) for entry in run.tape]
        key = (run.task_id, *scrubbed)
        twins[run.id] = first.setdefault(key, run.id)
        if twins[run.id] != run.id:
            counts["duplicates"] += not injected
            rows[twins[run.id]]["rollouts"] += not injected
            continue
        counts["injected_failures" if injected else "natural_failures" if case else "successes"] += 1
        counts["scrubbed_steps"] += sum(
            text != entry.action.content for (_, text), entry in zip(scrubbed, run.tape, strict=True)
        )
        task_id = trace.task_id if trace else task.id
        place = {"domain": partition.domain, "task_id": task_id, "split": split}
        row = place | _run_row(run, task) | {"batch": partition.batch, "dagster_run_id": run_id}
        rows[run.id], row["rollouts"] = row, int(not injected)
        if case:
            row |= _case_row(recipe, run, case, replays[run.id], votes[run.id])
            if case.moved:
                original = {name: row.get(name) for name in LABEL_COLUMNS} if case.confirmed else None
                case = case.as_moved
                row |= dict.fromkeys([*LABEL_COLUMNS, "why", "detail"]) | {"original": original}
                row |= _case_row(recipe, run, case, replays[run.id], votes[run.id])
            row["parent_id"] = twins.get(case.parent_id or "")
            row["steps_tested"] = sorted({replay.step for replay in replays[run.id]})
            counts["confirmed"] += case.confirmed
            replayed = [place | _replay_row(replay, case) for replay in replays[run.id]]
            tables["replays"] += replayed
            tables["branches"] += [each for each in replayed if each["branch"]]
            tables["votes"] += [place | _vote_row(recipe, vote, run) for vote in votes[run.id]]
        if trace:
            row |= {"steps": trace.steps, "credit": trace.credit if trace.label else None}
        else:
            tables["tapes"].append(place | _tape_row(run, task, case, scrub))
        tables["runs"].append(row)
    return tables, counts


def _by_run(records: Sequence[Any]) -> dict[str, list[Any]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.run_id].append(record)
    return grouped


def _run_row(run: Run, task: Task) -> Row:
    return {
        "id": run.id,
        "question": task.question,
        "gold_answer": task.answer,
        "final_answer": run.answer,
        "steps": run.steps,
        "status": "success",
    }


def _tape_row(run: Run, task: Task, case: Case | None, scrub: Scrubber) -> Row:
    fixed = case.fixed if case and case.confirmed else None
    packed = pack_tape(run.tape)
    if scrub.may_span(packed["texts"]):
        packed = pack_tape(run.tape, scrub)
    return {
        "run_id": run.id,
        "context": task.context,
        "hidden": task.hidden,
        **packed,
        "fixed": fixed,
    }


def _case_row(recipe: Recipe, run: Run, case: Case, replays: Sequence[Replay], votes: Sequence[Vote]) -> Row:
    row: Row = {
        "origin": case.origin,
        "fault": case.fault,
        "chance": [],
        "drops": [],
        "shape": "unknown",
        "steered_by": list(case.steered_by),
        "equal_weights": any(vote.equal_weight for vote in votes),
    }
    if case.origin == "imported" and case.step is not None:
        return row | {
            "status": "labelled",
            "evidence": "source",
            "decisive_step": case.step,
            "decisive_agent": run.tape[case.step].agent,
            **_mode_and_reason([("source", case.failure_mode, case.reason)]),
        }
    if not (case.confirmed and case.tally and case.fixed and case.step is not None):
        return row | {"status": "unresolved", "why": case.unresolved, "detail": case.detail}
    models = sorted({recipe.models[entry.model].public_name for entry in run.tape if entry.model})
    if told := case.explanation:
        row |= {"explainer": told.model, "explained_mode": told.mode, "explainer_problem": told.problem}
    return row | {
        **asdict(case.tally),
        **chance_columns(run, case, replays),
        **_mode_and_reason(_accounts(case, votes)),
        "status": "labelled",
        "evidence": "replay",
        "decisive_step": case.step,
        "decisive_agent": run.tape[case.step].agent,
        "fixed_content": case.fixed.content,
        "repair_source": case.repair_source,
        "p_value": case.p_value,
        "replay_model": ", ".join(models),
    }


def _accounts(case: Case, votes: Sequence[Vote]) -> list[Account]:
    """The best informed first: a fault knows what it did, and the explainer saw both arms."""
    told = [("explainer", case.explanation.mode, case.explanation.reason)] if case.explanation else []
    # What a judge wrote about any other step says nothing about this one.
    opinion = opinion_of(votes, case.step)
    judged = [("judge", opinion.mode, opinion.reason)] if opinion else []
    if case.origin == "injected":
        return [("fault", case.failure_mode, case.reason), *told, *judged]
    return [*told, ("analyzer", case.failure_mode, case.reason), *judged]


def _mode_and_reason(accounts: Sequence[Account]) -> Row:
    """Each from the first account that has one."""
    row: Row = {}
    for source, mode, reason in reversed(accounts):
        row |= {"failure_mode": mode, "mode_source": source} if mode else {}
        row |= {"reason": reason, "reason_source": source} if reason else {}
    return row


def _replay_row(replay: Replay, case: Case) -> Row:
    """Only the trial that a label rests on is called `confirm`."""
    row = {name: getattr(replay, name, None) for name in LABEL_TABLES["replays"].names[3:-1]}
    if replay.purpose == "confirm" and replay.trial != case.trial:
        row["purpose"] = "rejected"
    content = replay.action.content if replay.action else None
    return row | {"run_id": replay.run_id, "content": content, "branch": replay.branch}


def _vote_row(recipe: Recipe, vote: Vote, run: Run) -> Row:
    agent = None if vote.step is None else run.tape[vote.step].agent
    return asdict(vote) | {"model": recipe.models[vote.model].public_name, "agent": agent}
