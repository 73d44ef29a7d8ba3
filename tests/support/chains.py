"""Chains of agents that pass on "ok" or "bad", so that a test can plant its own culprit."""

import asyncio
import json
import random

from misstep.episodes.prefix import Fork
from misstep.records import Action, Task
from misstep.search.cases import propose, settle_natural
from misstep.search.replayer import Replayer
from support.runner import chain_of, make_runner, speaker

TASK = Task("t", "Go.", "42")


def world(size, slips, fixes=None, analyzer=None, **replay):
    """`slips` and `fixes` give each step's chance of turning "ok" to "bad", and back."""

    def script(body):
        if "response_format" in body:
            return json.dumps(analyzer(body["messages"][-1]["content"]))
        _, lines = speaker(body)
        step, bad, draw = len(lines), bool(lines) and "bad" in lines[-1], random.Random(body["seed"]).random()
        bad = draw >= (fixes or {}).get(step, 0) if bad else draw < slips.get(step, 0)
        return ("bad" if bad else "ok") + (f" Answer: {7 if bad else 42}" if step == size - 1 else "")

    return make_runner(script, TASK, chain_of(*(f"a{n}" for n in range(size))), replay=replay)


def staged(runner, states):
    """A run that took exactly these turns."""
    run = asyncio.run(runner.play("start")).run
    for step, state in enumerate(states):
        text = state + (f" Answer: {7 if state == 'bad' else 42}" if step == len(run.tape) - 1 else "")
        run = asyncio.run(runner.play(f"stage{step}", Fork(run.tape, step, Action(text)))).run
    return run


def settle(runner, run, siblings=(), votes=(), prior=None):
    """The case, the replays of its search, and those that confirmed it."""

    async def both():
        first = Replayer(runner, run)
        case = await propose(first, siblings, votes, prior)
        second = Replayer(runner, run, first.new_replays)
        case = case if case.unresolved else await settle_natural(second, siblings, case)
        return case, first.new_replays, second.new_replays

    return asyncio.run(both())
