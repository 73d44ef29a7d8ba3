"""What the other rollouts of a task say about a failed one."""

import re
from collections.abc import Sequence

from misstep.records import Entry, Run

_SUBSTANCE = re.compile(r"\d+(?:\.\d+)?|[-+*/=<>]")


def same_prefix(run: Run, sibling: Run, step: int) -> bool:
    """Whether the sibling's agent was asked exactly what this run's was."""
    return step < len(sibling.tape) and sibling.tape[step].request == run.tape[step].request


def common_steps(run: Run, sibling: Run) -> range:
    """The steps before which both runs were in the same situation."""
    for step, (ours, theirs) in enumerate(zip(run.tape, sibling.tape, strict=False)):
        if _situation(ours) != _situation(theirs):
            return range(step)
        if (ours.action, ours.snapshot) != (theirs.action, theirs.snapshot):
            return range(step + 1)
    return range(min(len(run.tape), len(sibling.tape)))


def compatible(run: Run, sibling: Run, step: int) -> bool:
    """Whether the same agents spoke in the same order up to this step, and their tools said the same."""
    if step >= len(sibling.tape) or sibling.tape[step].agent != run.tape[step].agent:
        return False
    return all(
        ours.agent == theirs.agent and (ours.by_model or ours.action == theirs.action)
        for ours, theirs in zip(run.tape[:step], sibling.tape, strict=False)
    )


def partings(run: Run, siblings: Sequence[Run]) -> list[int]:
    """For each successful sibling, the first step at which it did something else in substance."""
    found = set()
    for sibling in siblings:
        if sibling.outcome != "success":
            continue
        for step, (ours, theirs) in enumerate(zip(run.tape, sibling.tape, strict=False)):
            if _substance(ours) != _substance(theirs):
                found.add(step)
                break
    return sorted(found)


def _situation(entry: Entry) -> tuple[object, ...]:
    return entry.agent, entry.request, entry.opening_snapshot


def _substance(entry: Entry) -> tuple[str, object]:
    """Two samples nearly always differ in wording, so a message is compared by its figures."""
    content = entry.action.content
    return entry.agent, _SUBSTANCE.findall(content) if entry.kind == "message" else content
