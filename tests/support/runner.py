"""Runs stages in this process, on a scripted engine, for tests that need no Ray."""

import asyncio
import json
import sys
import types
from itertools import count

from misstep.injectors import CATALOGUE
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.labelling.stages import run_stages
from misstep.models.caller import Caller, Model, Models
from misstep.models.protocols import write_request
from misstep.models.slots import Slots
from misstep.recipe.recipe import Recipe
from misstep.records import Action, Task, ToolCall
from misstep.records.messages import Finish
from support.server import festival, is_open_question

_MODULES = count()
FINISH = Finish(prompt_tokens=10, completion_tokens=5)


class ScriptedEngine:
    answers_openly = True

    def __init__(self, script):
        self.script, self.requests = script, []

    async def complete(self, request, seed, usage):
        body = write_request(request) | {"seed": seed}
        if is_open_question(body) and self.answers_openly:
            return Action(festival(body), finish=FINISH)
        self.requests.append(body)
        reply = self.script(body)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if isinstance(reply, str):
            return Action(reply, finish=FINISH)
        calls = tuple(ToolCall(f"call_{seed}{i}", n, json.dumps(a)) for i, (n, a) in enumerate(reply))
        return Action("", calls, finish=FINISH)


def reference_to(function):
    """Lets a recipe name a function that a test defines."""
    module = types.ModuleType(f"test_code_{next(_MODULES)}")
    module.it, sys.modules[module.__name__] = function, module
    return f"{module.__name__}:it"


def _reference(fault):
    return CATALOGUE[fault].reference if isinstance(fault, str) else reference_to(fault)


def make_runner(script, task, domain=None, faults=(), native=False, **recipe):
    """A runner for one task. Its engine is `runner.caller.models.by_name["worker"].engine`."""
    spec = {"tasks": {"generator": "word_problems"}, "grader": "numeric"} | (domain or {"team": "math"})
    whole = Recipe.model_validate({"name": "t", "models": {"worker": {}}, "domains": {"d": spec}} | recipe)
    model = Model(whole.models["worker"], ScriptedEngine(script), Slots(64), native)
    task = task if isinstance(task, Task) else Task(task["id"], task["question"], str(task["answer"]))
    inject = whole.inject.model_copy(update={"faults": tuple(map(_reference, faults))})
    whole = whole.model_copy(update={"inject": inject})
    return RecipeRunner(RecipeDomain("d", whole), task, Caller(Models({"worker": model})))


def requests_of(runner):
    return runner.caller.models.by_name["worker"].engine.requests


all_stages = run_stages


def chain_of(*names):
    return {"team": {"agents": [{"name": name, "prompt": name} for name in names]}}


def speaker(body):
    """In a `chain_of`, who is asked, and the lines that they read after the task."""
    return body["messages"][0]["content"], body["messages"][-1]["content"].split("\n")[1:]
