"""Keeps a repair from rescuing a run by handing over the answer."""

import re

from misstep.domain import Bench
from misstep.records import Action, Entry
from misstep.tape.substitutes import visible_text


def hands_over_answer(bench: Bench, entry: Entry, repair: Action) -> bool:
    """Whether the repair states the gold answer although the agent could not yet have had it.

    An agent could have it if it stood in the task, in a tool's result or in another agent's message. Its
    own prompt and worked examples do not count: a number there is the answer only by coincidence.
    """
    states = bench.domain.grader.states_answer
    if not states(bench.task, repair.content):
        return False
    seen = visible_text(entry)
    start = seen.find(bench.task.question)
    return not states(bench.task, seen[start:] if start >= 0 else re.sub(r"(?s)\Asystem: .*?\n\n", "", seen))
