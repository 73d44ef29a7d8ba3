"""Chains of agents that pass on "ok" or "bad", so that a test can plant its own culprit."""

import asyncio
import json
import random
from functools import partial

from misstep.episodes.prefix import Fork
from misstep.labelling.hints import guesses_at
from misstep.labelling.judges.analyzer import Analyzer
from misstep.records import Action, Task
from misstep.search.replayer import Replayer
from misstep.system.controls.job import Controls
from misstep.system.explain import explain
from misstep.system.forks import RunForks
from support.cases import Case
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


def settle(runner, run, siblings=(), votes=()):
    """The case, the replays of its search, and those of its trials."""
    analyzer, controls = Analyzer.of(runner), Controls(runner)
    guess = partial(guesses_at, runner, run, votes, analyzer)
    replayer = Replayer(RunForks(runner, run, controls), runner.recipe.replay)
    finding = asyncio.run(explain(runner, replayer, siblings, controls, analyzer=analyzer, guess=guess))
    case = Case.of(finding.verdict, steered_by=finding.steered_by)
    searching = [replay for replay in replayer.replays if replay.purpose in ("search", "screen")]
    return case, searching, [replay for replay in replayer.replays if replay not in searching]
