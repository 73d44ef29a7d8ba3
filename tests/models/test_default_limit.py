"""A limit that Misstep chose must not be what fails an agent."""

import asyncio

import pytest

from misstep.models.abilities import Abilities
from misstep.models.adapting import Adapted
from misstep.records import Action, Task
from misstep.records.messages import Finish
from support.runner import make_runner

NEEDED = 900


class Wordy:
    """Gives its answer only at the end of a long reply."""

    def __init__(self):
        self.limits = []

    async def complete(self, request, seed, usage):
        self.limits.append(limit := request.options.body["max_tokens"])
        if limit < NEEDED:
            return Action("Let me see. " * 128, finish=Finish("length", completion_tokens=limit))
        return Action("Let me see. " * 224 + "Answer: 7", finish=Finish(completion_tokens=NEEDED))


def played(agent=None, model=None):
    team = {"agents": [{"name": "solver", "prompt": "Solve it."} | (agent or {})]}
    runner = make_runner(None, Task("t", "Seven?", "7"), {"team": team}, models={"worker": model or {}})
    worker, engine = runner.caller.models.by_name["worker"], Wordy()
    worker.engine = Adapted("worker", worker.spec, engine, Abilities())
    return [asyncio.run(runner.play(sample)).run for sample in "ab"], engine.limits


def test_a_reply_that_the_default_limit_cut_gets_room_and_so_do_later_ones():
    runs, limits = played()
    assert [run.outcome for run in runs] == ["success", "success"]
    assert limits == [512, 16_384, 16_384]
    assert {run.tape[0].request.options.body["max_tokens"] for run in runs} == {512}


@pytest.mark.parametrize("where", ["agent", "model"])
def test_a_limit_that_the_user_set_stands(where):
    runs, limits = played(**{where: {"max_tokens": 512}})
    assert [(run.outcome, run.steps[0].cut) for run in runs] == [("failure", True)] * 2
    assert limits == [512, 512]
