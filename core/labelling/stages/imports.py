"""Imported traces on their way through the stages. They cannot be replayed, so only judges add to them."""

from dataclasses import replace

from misstep.labelling.stages.base import StageOutput
from misstep.records import Action, Case, Entry, Outcome, Run
from misstep.traces.imported import Imported


def ready_made(stage: str, traces: Imported, name: str) -> StageOutput | None:
    """A stage's records for a trace. None where the stage has real work to do."""
    ending, label = traces.endings[name]
    if stage in ("injections", "replays"):
        return StageOutput()
    if stage == "votes":
        return None if ending == "failure" and not label else StageOutput()
    if stage == "rollouts":
        trace = traces[name]
        tape = tuple(Entry(step.agent, step.kind, Action(step.content), None) for step in trace.steps)
        outcome: Outcome = "success" if ending == "success" else "failure"
        return StageOutput(runs=[Run(name, name, outcome, trace.final_answer, tape)])
    case = Case(name, name, "imported")
    if label:
        case = replace(case, step=label.step, reason=label.reason, failure_mode=label.mode)
    elif ending == "error":
        case = replace(
            case, unresolved="ungraded", detail="An error of its harness or its server ended this run."
        )
    elif ending == "unknown":
        case = replace(case, unresolved="ungraded", detail="Nothing says whether this run failed.")
    else:
        case = replace(case, unresolved="not_replayable", detail="An imported run cannot be replayed.")
    return StageOutput(cases=[] if ending == "success" else [case])
