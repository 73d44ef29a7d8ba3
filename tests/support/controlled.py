"""Takes tasks through every stage on a server that may cache, route or change, and says what was labelled."""

import asyncio
import json
import random
from collections import Counter
from dataclasses import dataclass, replace

from misstep.labelling.stages import run_stages
from misstep.labelling.stages.base import StageOutput
from misstep.records import Task
from misstep.records.ids import digest
from support.cases import cases_of
from support.endpoints import on_server
from support.runner import chain_of, make_runner, speaker
from support.server import MODEL, ScriptedServer, completion, festival, is_open_question

# At the default alpha, one of a test's many trials would pass by chance.
QUIET = {"judges": {"models": []}, "replay": {"explainer": False, "alpha": 0.005}}
COIN_TEAM = chain_of("first", "second", "last") | {"rollouts": 4}


@dataclass
class Labelled:
    cases: list
    checks: list
    replays: list
    runs: list

    @property
    def steps(self):
        """How many labels each step has."""
        return Counter(case.step for case in self.cases if case.confirmed)

    @property
    def whys(self):
        return {case.unresolved for case in self.cases if case.unresolved}

    def results(self, control):
        return {check.result for check in self.checks if check.control == control} - {"recorded"}

    def failure(self, control):
        return next(c for c in self.checks if (c.control, c.result) == (control, "failed"))


async def label(runner, tasks=1):
    outputs, cases = [], []
    for number in range(tasks):
        task = runner.task
        if number:
            task = replace(task, id=f"{task.id}{number}", question=f"{task.question} {number}")
        done = await run_stages(replace(runner, task=task, _grades={}))
        outputs += done.values()
        cases += cases_of(done)
    whole = StageOutput.joined(outputs)
    return Labelled(cases, whole.checks, whole.replays, whole.runs)


def label_here(runner, tasks=1):
    return asyncio.run(label(runner, tasks))


def coin(body):
    """The last of three agents flips a coin, so no earlier step matters."""
    if is_open_question(body):
        return festival(body)
    rng = random.Random(body["seed"])
    if speaker(body)[0] == "last":
        return f"Answer: {rng.choice([42, 7])}"
    return f"I have counted {rng.randrange(10, 99)} crates, and pass them on."


def by_prompt(script):
    """A model whose draw depends on the prompt alone, as under greedy decoding or a fixed seed."""
    return lambda body: script(body | {"seed": digest(body["messages"])})


def cached(script, when=lambda: True):
    """A proxy that keeps replies by prompt. Requests that arrive together all miss it."""
    kept = {}

    async def proxy(body):
        key = json.dumps(body["messages"])
        if when() and key in kept:
            return kept[key]
        await asyncio.sleep(0.002)
        kept[key] = reply = script(body)
        return reply

    return proxy


def named(script, name_of):
    """A server that says what it is. `name_of(body)` gives those fields of its reply."""

    def server(body):
        response = completion(script(body))
        response.body = json.dumps(json.loads(response.body) | name_of(body)).encode()
        return response

    return server


def label_served(script, tasks=3, domain=COIN_TEAM, model=None, faults=("wrong_number",), **recipe):
    with ScriptedServer(script) as server:
        server.answers_openly = False
        models = {"worker": {"engine": "endpoint", "url": server.url, "model": MODEL} | (model or {})}
        runner = make_runner(None, Task("t", "Count.", "42"), domain, faults, models=models, **QUIET | recipe)
        return on_server(runner, lambda runner: label(runner, tasks))
