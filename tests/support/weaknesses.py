"""A scripted team of ten model steps with two planted weaknesses, and retests of it without Ray.

The planner often subtracts where it should add. The solver now and then miscopies a number. Every reply is
worded anew, and the model obeys four sentences that a prompt may hold.
"""

import asyncio
import random
import re

from misstep.analysis.retest.prepare import prepare
from misstep.execution.progress import Progress
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.models.caller import Caller, Model, Models
from misstep.models.slots import Slots
from misstep.pipelines.projects import load_agents
from support import sums
from support.cli import write_recipe
from support.releases import NO_SERVER, release_of
from support.runner import ScriptedEngine

FIX, HARM, BREAK = "Mind the sign.", "Be quick.", "Doubt everything."
RARE_FIX = "Copy with care."
READERS = [f"reader{n}" for n in range(7)]
OPENINGS = ("", "Okay. ", "Right, so: ", "Let me think. ", "Here is my part. ", "Sure! ", "Well, simply: ")
ENDINGS = ("", " Over to you.", " That should do.", " Please go on.", " I hope this helps.")
ONLY_NATURAL = {"inject": {"per_success": 0}, "judges": {"models": []}, "replay": {"explainer": False}}


def script(body):
    prompt, view = body["messages"][0]["content"], body["messages"][-1]["content"]
    rng = random.Random(body["seed"])
    opening, ending = rng.choice(OPENINGS), rng.choice(ENDINGS)
    if prompt.startswith("reader"):
        return f"{opening}{'The task is a trick.' if BREAK in prompt else 'It is about plums.'}{ending}"
    if prompt.startswith("planner"):
        slip = 0.02 if FIX in prompt else 0.7 if HARM in prompt else 0.25
        plan = sums.right_plan(view)
        return opening + (plan.replace("add", "subtract") if rng.random() < slip else plan) + ending
    if prompt.startswith("solver"):
        sum_ = sums.expression(view.partition("planner:")[2])
        if rng.random() < (0.005 if RARE_FIX in prompt else 0.06):
            sum_ = re.sub(r"\d+", lambda number: str(int(number[0]) + rng.randint(100, 900)), sum_, count=1)
        return f"calculator({sum_})"
    result = re.search(r"^calculator: (\S*)", view, re.M)
    return f"{opening}Answer: {0 if 'a trick' in view else result[1]}"


def team(**added):
    """`added` has a sentence for an agent's prompt, by its name."""
    names = [*READERS, "planner", "solver", "reviewer"]
    agents = [{"name": name, "prompt": f"{name} {added.get(name, '')}"} for name in names]
    agents[-2] |= {"tools": ["calculator"], "turns": 1}
    return {"team": {"agents": agents}}


def recipe_in(folder, tasks, url=NO_SERVER, keys=None, **added):
    return write_recipe(folder, url, tasks, domain=team(**added), **ONLY_NATURAL | (keys or {}))


def weak_release(folder, tasks, keys=None, **added):
    return release_of(recipe_in(folder, tasks, keys=keys, **added), folder / "out", script)


def job_runner(ready, script, native=False, outbox=None):
    """Carries out a retest's jobs in this process. Its `requests` has what the models were asked."""
    engine, arms = ScriptedEngine(script), (ready.new, ready.old)
    domains = [{name: RecipeDomain(name, arm.recipe, arm.folder) for name in arm.code} for arm in arms]
    models = [
        Models({name: Model(spec, engine, Slots(64), native) for name, spec in arm.recipe.models.items()})
        for arm in arms
    ]
    for each in models:
        each.outbox = outbox or each.outbox

    async def run(job):
        caller = Caller(models[job.variant], job.stage, job.scope)
        return await job.work(RecipeRunner(domains[job.variant][job.domain], job.task, caller), job.inputs)

    run.requests = engine.requests
    return run


def retest(release, recipe, script=script, native=False, outbox=None, **options):
    ready = prepare(release, load_agents, recipe, **options)
    return asyncio.run(ready.through(job_runner(ready, script, native, outbox), Progress()))
