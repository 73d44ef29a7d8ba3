"""Shows each failed run to the judges. This stage is not given the replays, so they cannot sway a vote."""

import asyncio

from misstep.domain import Bench
from misstep.judges.asking import prompt_digest
from misstep.judges.judge import PROMPTS
from misstep.judges.panel import panel_votes
from misstep.recipe.recipe import Recipe
from misstep.records import Run
from misstep.stages.base import Bundle, Inputs, Stage, distinct, identities
from misstep.taxonomy import TAXONOMY_VERSION


def to_judge(recipe: Recipe, inputs: Inputs) -> list[Run]:
    failed = distinct(inputs["rollouts"].runs, "failure") + inputs["injections"].runs
    return failed if recipe.panel else []


async def work(bench: Bench, inputs: Inputs) -> Bundle:
    runs = to_judge(bench.recipe, inputs)
    panels = await asyncio.gather(
        *(panel_votes(bench.recipe, bench.caller, bench.task.question, r) for r in runs)
    )
    return Bundle(votes=[vote for votes in panels for vote in votes])


def settings(recipe: Recipe, domain: str) -> object:
    panel = [judge.model_dump() for judge in recipe.panel]
    models = identities(recipe, [judge.model for judge in recipe.panel])
    limits = recipe.judges.window, recipe.judges.max_tokens
    return panel, models, limits, prompt_digest(*PROMPTS), TAXONOMY_VERSION


def counts(bundle: Bundle) -> dict[str, int]:
    return {"votes": len(bundle.votes), "abstentions": sum(vote.step is None for vote in bundle.votes)}


VOTES = Stage("votes", 1, ("rollouts", "injections"), ("votes",), settings, work, to_judge, counts)
