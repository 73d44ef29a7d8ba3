"""Runs stages in this process, on a scripted engine, for tests that need no Ray."""

import asyncio
import json

from misstep.domain import Bench, Domain
from misstep.injectors import CATALOGUE
from misstep.models.caller import Caller, Model, Models
from misstep.models.slots import Slots
from misstep.recipe.recipe import Recipe
from misstep.records import Action, Task, ToolCall
from misstep.stages import run_stages


class ScriptedEngine:
    def __init__(self, script):
        self.script, self.requests = script, []

    async def complete(self, request, seed, usage):
        self.requests.append(body := json.loads(request) | {"seed": seed})
        reply = self.script(body)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, str):
            return Action(reply)
        return Action(
            "", tuple(ToolCall(f"call_{seed}{i}", n, json.dumps(a)) for i, (n, a) in enumerate(reply))
        )


def make_bench(script, task, domain=None, faults=(), native=False, **recipe):
    """A bench for one task. Its engine is `bench.caller.models.by_name["worker"].engine`."""
    spec = {"tasks": {"generator": "word_problems"}, "grader": "numeric"} | (domain or {"team": "math"})
    whole = Recipe.model_validate({"name": "t", "models": {"worker": {}}, "domains": {"d": spec}} | recipe)
    model = Model(whole.models["worker"], ScriptedEngine(script), Slots(64), native)
    task = task if isinstance(task, Task) else Task(task["id"], task["question"], str(task["answer"]))
    chosen = [CATALOGUE[fault] if isinstance(fault, str) else fault for fault in faults]
    return Bench(Domain("d", whole, chosen), task, Caller(Models({"worker": model})))


def requests_of(bench):
    return bench.caller.models.by_name["worker"].engine.requests


all_stages = run_stages


def chain_of(*names):
    return {"team": {"agents": [{"name": name, "prompt": name} for name in names]}}


def speaker(body):
    """In a `chain_of`, who is asked, and the lines that they read after the task."""
    return body["messages"][0]["content"], body["messages"][-1]["content"].split("\n")[1:]
