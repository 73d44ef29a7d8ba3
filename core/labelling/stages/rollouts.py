"""Runs the agents on each task, several times."""

import asyncio
from collections import Counter

import orjson

from misstep.labelling.job import RecipeRunner
from misstep.labelling.stages.base import Inputs, Stage, StageOutput
from misstep.recipe.recipe import Recipe
from misstep.records import Check, Run
from misstep.records.errors import RunError
from misstep.records.ids import digest
from misstep.system.controls.job import ControlFailed, Controls
from misstep.system.controls.model import served_by


async def work(runner: RecipeRunner, inputs: Inputs) -> StageOutput:
    domain, task = runner.domain, runner.task
    samples = [digest(runner.recipe.seed, domain.name, task.id, n) for n in range(domain.spec.rollouts)]
    controls = Controls(runner)
    try:
        await controls.require_sound_task()
    except ControlFailed:
        return StageOutput(checks=controls.checks)
    except RunError as error:
        detail = f"the task could not be checked: {error.detail}"
        return StageOutput(runs=[Run(name, task.id, "error", "", (), detail, error.kind) for name in samples])
    played = await asyncio.gather(*map(runner.play, samples))
    made_by = orjson.dumps(served_by(each.calls for each in played if each.calls)).decode()
    checks = [*controls.checks, Check(task.id, "model", "recorded", served_by=made_by)]
    return StageOutput(runs=[each.run for each in played], checks=checks)


def settings(recipe: Recipe, domain: str) -> object:
    return recipe.seed, recipe.domains[domain].rollouts


def counts(output: StageOutput) -> dict[str, int]:
    outcomes = Counter(run.outcome for run in output.runs)
    return {
        "rollouts": len(output.runs),
        "succeeded": outcomes["success"],
        "failed": outcomes["failure"],
        "steps": sum(len(run.tape) for run in output.runs),
    }


ROLLOUTS = Stage("rollouts", 1, (), ("runs", "checks"), settings, work, lambda recipe, inputs: True, counts)
