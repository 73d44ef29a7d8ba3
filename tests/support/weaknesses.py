"""A scripted team of ten model steps with two planted weaknesses, and retests of it without Ray.

The planner often subtracts where it should add. The solver now and then miscopies a number. Every reply is
worded anew, and the model obeys four sentences that a prompt may hold.
"""

import random
import re
from contextlib import closing, contextmanager
from pathlib import Path

from misstep.analysis.retest.prepare import prepare
from misstep.execution.pool import Pool
from misstep.execution.progress import Progress
from misstep.pipelines.projects import load_agents
from misstep.release.snapshots import StoredBlobs
from support import sums
from support.cli import write_recipe
from support.in_process import OnEngine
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


@contextmanager
def pool_for(ready, script, native=False):
    """Carries out a retest's jobs on the scripted model, with a journal that lasts only as long."""
    engine, snapshots = ScriptedEngine(script), StoredBlobs.of(ready.release)
    executor = OnEngine(ready.variants, Progress(), snapshots, engine=engine, native=native)
    with closing(Pool(executor, Path(":memory:"))) as pool:
        pool.start()
        yield pool


def retest(release, recipe, script=script, native=False, **options):
    ready = prepare(release, load_agents, recipe, **options)
    with pool_for(ready, script, native) as pool:
        return pool.wait(pool.spawn(ready.through(pool.run, Progress())))
