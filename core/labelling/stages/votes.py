"""Shows each failed run to the judges. This stage is not given the replays, so they cannot sway a vote."""

import asyncio

from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.asking import prompt_digest
from misstep.labelling.judges.judge import PROMPTS
from misstep.labelling.judges.panel import panel_votes
from misstep.labelling.stages.base import Inputs, Stage, StageOutput, distinct, identities
from misstep.recipe.recipe import Recipe
from misstep.records import Run
from misstep.records.taxonomy import TAXONOMY_VERSION


def to_judge(recipe: Recipe, inputs: Inputs) -> list[Run]:
    failed = distinct(inputs["rollouts"].runs, "failure") + inputs["injections"].runs
    return failed if recipe.panel else []


async def work(runner: RecipeRunner, inputs: Inputs) -> StageOutput:
    runs = to_judge(runner.recipe, inputs)
    panels = await asyncio.gather(
        *(panel_votes(runner.recipe, runner.caller, runner.task.question, r) for r in runs)
    )
    return StageOutput(votes=[vote for votes in panels for vote in votes])


def settings(recipe: Recipe, domain: str) -> object:
    panel = [judge.model_dump() for judge in recipe.panel]
    models = identities(recipe, [judge.model for judge in recipe.panel])
    limits = recipe.judges.window, recipe.judges.answer_tokens
    return panel, models, limits, prompt_digest(*PROMPTS), TAXONOMY_VERSION


def counts(output: StageOutput) -> dict[str, int]:
    return {"votes": len(output.votes), "abstentions": sum(vote.step is None for vote in output.votes)}


VOTES = Stage(
    "votes", 1, ("rollouts", "injections"), ("votes",), settings, work, to_judge, counts, plays=False
)
