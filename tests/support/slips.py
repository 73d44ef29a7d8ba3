"""A chain of three agents whose runs can hold several mistakes, or one that is not decisive."""

import random
import re
from dataclasses import replace
from unittest import mock

from misstep.records import Confirmed, Unsettled
from misstep.search.settle import confirm_reviewed, settle_natural
from support.releases import scripted_release
from support.runner import chain_of, speaker

DOMAIN = chain_of("first", "second", "third") | {"rollouts": 8}
SETTINGS = {"domain": DOMAIN, "inject": {"per_success": 0}}
TASKS = 4


def script(body):
    """The first agent may slip, the second may mend that, and the third may slip for good."""
    _, lines = speaker(body)
    draw = random.Random(body["seed"]).random()
    if not lines:
        return "slip" if draw < 0.4 else "fine"
    if len(lines) == 1:
        return "stuck" if "slip" in lines[0] and draw < 0.6 else "onward"
    question = body["messages"][-1]["content"]
    crates, each, loose = map(int, re.findall(r"\d+", question)[:3])
    right = "stuck" not in lines[1] and draw > 0.1
    return f"Answer: {crates * each + loose if right else 0}"


async def settle_every_step(replayer, sources, *hints):
    """The real search, and then a real trial at each other step. The last task keeps no decisive step."""
    finding = await settle_natural(replayer, sources, *hints)
    verdict, run = finding.verdict, replayer.run
    labelled = isinstance(verdict, Confirmed)
    proven = [verdict.mistake, *verdict.other_mistakes] if labelled else [*verdict.mistakes]
    for step in {0, 1} - {each.step for each in proven}:
        if run.tape[step].action.text in ("slip", "stuck"):
            proven += filter(None, [await confirm_reviewed(replayer, sources, step)])
    if labelled and int(run.task_id) < TASKS - 1:
        return replace(finding, verdict=replace(verdict, other_mistakes=tuple(proven[1:])))
    return replace(finding, verdict=Unsettled(run.task_id, run.id, "no_single_step", "", None, tuple(proven)))


def slips_release(folder, **recipe):
    with mock.patch("misstep.system.explain.settle_natural", settle_every_step):
        return scripted_release(folder, TASKS, script, **SETTINGS, **recipe)
