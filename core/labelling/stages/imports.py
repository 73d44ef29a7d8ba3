"""Imported traces on their way through the stages. They cannot be replayed, so only judges add to them."""

from misstep.labelling.stages.base import StageOutput
from misstep.records import Action, Entry, Outcome, Run, SourceLabel, Unresolved, Unsettled
from misstep.traces.imported import Imported

_WITHOUT_LABEL: dict[str, tuple[Unresolved, str]] = {
    "error": ("ungraded", "An error of its harness or its server ended this run."),
    "unknown": ("ungraded", "Nothing says whether this run failed."),
    "failure": ("not_replayable", "An imported run cannot be replayed."),
}


def ready_made(stage: str, traces: Imported, name: str) -> StageOutput | None:
    """A stage's records for a trace. None where the stage has real work to do."""
    ending, label = traces.endings[name]
    if stage == "rollouts":
        trace = traces[name]
        tape = tuple(Entry(step.agent, step.kind, Action(step.content), None) for step in trace.steps)
        outcome: Outcome = "success" if ending == "success" else "failure"
        return StageOutput(runs=[Run(name, name, outcome, trace.final_answer, tape)])
    if stage == "votes" and ending == "failure" and not label:
        return None
    if stage != "repairs" or ending == "success":
        return StageOutput()
    if label:
        return StageOutput(source_labels=[SourceLabel(name, name, label.step, label.mode, label.reason)])
    return StageOutput(unsettled=[Unsettled(name, name, *_WITHOUT_LABEL[ending])])
