"""Reads format 1, and upgrades its partitions with no model call.

The rules here say which partitions format 1 took to be up to date. They must never follow today's code.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from misstep.labelling.project import Partition
from misstep.labelling.stages import STAGES
from misstep.labelling.stages.base import StageOutput
from misstep.models.protocols.chat import read_request
from misstep.recipe.recipe import Recipe
from misstep.recipe.user_code import is_reference, load_reference
from misstep.records import Entry, Request, Run, Task
from misstep.records.errors import InputError
from misstep.records.ids import digest
from misstep.records.schemas import from_rows
from misstep.records.scrub import Scrubber
from misstep.records.tape import MessagePool, Row, Tape, action_of, unpack_tape
from misstep.storage.drafts import draft_labels, draft_stage, draft_tasks
from misstep.storage.journal import Journal
from misstep.storage.partitions import NEEDS, Receipt, Store
from misstep.storage.state import State
from misstep.storage.tables import read_rows

# The digests of the bundled faults' source, and of the analyzer's and the judges' prompts, in format 1.
_FAULTS = {
    "numbers:wrong_number": "63a9df143c7e79c88b58c1f6",
    "numbers:wrong_operator": "79c46dc1f64bfc7495aea065",
    "entities:wrong_entity": "4a4d5f54e45e04acd39abd89",
    "code:code_mutation": "f38ec3155feac9635c0f3e94",
    "tool_misuse:wrong_tool": "ba6acf873afc35577c612e65",
    "tool_misuse:wrong_argument": "4276c549f553426b39b1ea5c",
    "omissions:dropped_constraint": "68f6eaa59320474d202fc8b5",
    "omissions:withheld_fact": "392a2ab3cad9b71232d24bd2",
    "flow:repeated_action": "563d697acbbabda15f0b34b9",
    "flow:keeps_going": "95b7282cb6278ff1bfa1967c",
    "flow:early_stop": "974cad755eeada8ba71939c6",
    "flow:skipped_check": "a99f5c84dd88d0dc2c90df59",
    "model_written:leaves_role": "81a81c205af4f8861f4de5d3",
    "model_written:forgets_history": "5d72cafd7eb5a3f0218bb071",
    "model_written:starts_over": "464a6579cde728f8de1188c1",
    "model_written:assumes": "a4b676376bacf0fd5d5f7843",
    "model_written:derails": "436ea999f99d3a4536994114",
    "model_written:ignores_input": "1b5a309fd21a4f2d1d232cb3",
    "model_written:contradicts_itself": "c1dfd801f306e8feae5fae8b",
    "model_written:misjudges": "f8edfb342ca1e0acf6e07453",
    "environment:stale_result": "29d93c2e4861009936495c82",
    "environment:truncated_result": "498c50d08f77bb8925681607",
    "environment:empty_result": "20946f9743c301a0317f350d",
}
_ANALYZER_PROMPTS, _JUDGE_PROMPTS = "577385dee018a5464d9f592b", "23abd683f40466a038a63a03"
TOLERANCE = 1e-6
"""The `numeric` grader's default."""
_ENTRY_FIELDS = ("agent", "kind", "model", "seed", "began", "ended", "edited", "encoding")


def tape_of(row: Mapping[str, Any]) -> Tape:
    """A stored tape of either format. Format 1 has each request whole, as JSON."""
    if "messages" in row:
        return unpack_tape(row)
    pool, tape = MessagePool(), []
    for entry in row["tape"]:
        request = None
        if entry["request"]:
            body = orjson.loads(entry["request"])
            request = pool.shared(
                read_request(body) if entry["model"] else Request.for_tool(body["arguments"])
            )
        pool.add(action := action_of(entry["action"]))
        tape.append(Entry(action=action, request=request, **{name: entry[name] for name in _ENTRY_FIELDS}))
    return tuple(tape)


def cached_verdicts(grader: str | None) -> bool:
    """Whether format 1 may have given a run the verdict of another run with the same answer."""
    return grader is not None and (is_reference(grader) or grader in ("rubric", "tests"))


def earlier_domains(out: Path) -> set[str]:
    """Those that format 1 built, whether or not they have been upgraded since."""
    found = set(State.read(out).earlier)
    for path in out.glob("partitions/*/00000/rollouts/receipt.json"):
        with suppress(OSError, ValueError):
            if orjson.loads(path.read_bytes()).get("format_version") == 1:
                found.add(path.parents[2].name)
    return found


def check_judged_traces(store: Store, partition: Partition) -> None:
    """A run that is read otherwise today would be judged again, which the user has to ask for."""
    traces = store.project.tasks[partition.domain].traces
    if not (traces and store.project.recipe.panel and "votes" in _current(store, partition)):
        return
    judged = {row["run_id"] for row in read_rows(store.path(partition, "votes", "votes"), ["run_id"])}
    for row in read_rows(store.path(partition, "tasks", "tasks")):
        old, new = orjson.loads(row["hidden"]), traces[row["id"]] if row["id"] in traces.endings else None
        shown = [old["question"], old["final_answer"], *(step["content"] for step in old["steps"])]
        if (
            new
            and (row["id"] in judged or old["outcome"] != new.outcome == "failure")
            and (
                row["id"] not in judged
                or shown != [new.question, new.final_answer, *(s.content for s in new.steps)]
            )
        ):
            raise InputError(
                f"domains.{partition.domain}: an earlier Misstep misread some of its runs, such as that "
                f"of task {old['task_id']}. Judging them again takes model calls, so nothing was "
                f"changed. To go on, build with --redo {partition.domain}."
            )


def to_upgrade(store: Store) -> list[Partition]:
    domains = store.project.recipe.domains
    stored = [each for domain in domains for each in store.stored(domain)]
    return [each for each in stored if "rollouts" in _current(store, each)]


def upgrade(store: Store, partition: Partition, journal: Journal, scrub: Scrubber) -> None:
    """Journals each task's records, so that they outlast a change of the batch. Then lands them anew."""
    project, current = store.project, _current(store, partition)
    stages = [name for name in STAGES if name in current]
    spec = project.recipe.domains[partition.domain]
    tasks: list[Task] = from_rows(Task, list(read_rows(store.path(partition, "tasks", "tasks"))))
    if spec.traces:
        tasks = [
            replace(task, hidden=orjson.dumps({"trace": digest(task.hidden)}).decode()) for task in tasks
        ]
    cached = cached_verdicts(spec.grader.name if spec.grader else None)

    def run_of(row: Row) -> Run:
        ending = {name: row[name] for name in ("id", "task_id", "outcome", "answer", "feedback", "error")}
        return Run(**ending, tape=tape_of(row), cached_verdict=cached and not row["error"])

    for task, outputs in zip(tasks, store.outputs(partition, stages, tasks, run_of), strict=True):
        for output in outputs.values():
            output.votes = [replace(vote, equal_weight=True) for vote in output.votes]
        for stage, output in outputs.items():
            key = project.result_key(partition.domain, stage, task, outputs)
            journal.keep(
                partition.domain, project.scope(partition.domain, stage, task).name, stage, key, output
            )
    if tasks != list(project.tasks_of(partition)):
        store.invalidate(partition)
        return
    run_id = _run_id(store, partition) if "labels" in current else None
    store.land(partition, "tasks", draft_tasks(store, partition))
    for stage in stages:
        journalled = _journalled(store, partition, stage, tasks, journal)
        store.land(partition, stage, draft_stage(store, partition, stage, journalled, scrub))
    if len(stages) == len(STAGES):
        store.land(partition, "labels", draft_labels(store, partition, scrub, run_id or ""))


def _journalled(
    store: Store, partition: Partition, stage: str, tasks: Sequence[Task], journal: Journal
) -> Iterator[StageOutput]:
    for task in tasks:
        yield journal.latest(store.project.scope(partition.domain, stage, task).name, stage)


def _run_id(store: Store, partition: Partition) -> str | None:
    rows = read_rows(store.path(partition, "labels", "runs"), ["dagster_run_id"])
    return next((row["dagster_run_id"] for row in rows), None)


def _current(store: Store, partition: Partition) -> dict[str, Receipt]:
    """The stages of format 1 that today's recipe would make again from the tasks that they were made from."""
    current: dict[str, Receipt] = {}
    for stage, needs in NEEDS.items():
        receipt = store.receipt(partition, stage, version=1) if current.keys() >= set(needs) else None
        if receipt is None:
            continue
        if stage == "tasks" or receipt.fingerprint == digest(
            _settings(store.project.recipe, partition.domain, stage), [current[n].content for n in needs]
        ):
            current[stage] = receipt
    return current


def _settings(recipe: Recipe, domain: str, stage: str) -> str:
    spec, judges = recipe.domains[domain], recipe.judges

    def identities(*names: str) -> dict[str, object]:
        return {name: recipe.models[name].identity for name in names}

    settings: object
    if stage == "rollouts":
        played = spec.model_dump(exclude={"tasks", "traces", "parallel", "timeout"}, exclude_defaults=True)
        if played.get("grader", {}).get("tolerance") == TOLERANCE:
            del played["grader"]["tolerance"]
        own_code = [*map(_source_digest, spec.own_code)]
        settings = recipe.seed, played, identities(*recipe.rollout_models(domain)), own_code
    elif stage == "injections":
        inject = recipe.inject.model_dump(include={"per_success", "faults", "tries", "max_per_task"})
        settings = inject, [*map(_source_digest, recipe.inject.faults or ())]
    elif stage == "repairs":
        analyzer = recipe.analyzer and [identities(recipe.analyzer), judges.window, _ANALYZER_PROMPTS]
        settings = recipe.replay.repairs, recipe.replay.max_search, analyzer
        if recipe.replay.effort != "default":
            # Format 1 had no other effort, so no receipt matches this.
            settings = recipe.replay.effort
    elif stage == "replays":
        keys = {"repairs", "alpha", "min_effect", "max_runs", "max_search", "analyzer"}
        settings = recipe.replay.model_dump(include=keys)
    elif stage == "votes":
        panel = [judge.model_dump(include={"model", "protocol"}) for judge in recipe.panel]
        models = identities(*(judge.model for judge in recipe.panel))
        settings = panel, models, (judges.window, judges.answer_tokens), _JUDGE_PROMPTS, 1
    else:
        settings = recipe.quorum
    return digest(1, settings)


def _source_digest(reference: str) -> str:
    if reference.startswith("misstep.") and (
        known := _FAULTS.get(reference.removeprefix("misstep.injectors."))
    ):
        return known
    load_reference(reference)
    try:
        return digest(reference, inspect.getsource(sys.modules[reference.partition(":")[0]]))
    except (OSError, TypeError):
        return digest(reference)
