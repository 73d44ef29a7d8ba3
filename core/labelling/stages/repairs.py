"""Searches each natural failure for the step to blame, and for a repair of it."""

import asyncio

from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.asking import prompt_digest
from misstep.labelling.stages.base import Inputs, Stage, StageOutput, controls_of, distinct, identities
from misstep.recipe.recipe import Recipe
from misstep.records import Run
from misstep.search.cases import propose
from misstep.search.chance import model_steps
from misstep.search.hints import SHORT_RUN
from misstep.search.priors import Prior
from misstep.search.replayer import Replayer


def siblings_of(run: Run, inputs: Inputs) -> list[Run]:
    return [other for other in inputs["rollouts"].runs if other.id != run.id and not other.error]


def failures(recipe: Recipe, inputs: Inputs) -> list[Run]:
    return distinct(inputs["rollouts"].runs, "failure")


def hint_inputs(recipe: Recipe, inputs: Inputs) -> Inputs | None:
    """What the votes stage must be given to judge the failures whose searches can use its hints."""
    runs = [run for run in failures(recipe, inputs) if len(model_steps(run)) > SHORT_RUN]
    wanted = runs and recipe.panel and recipe.replay.repairs
    return {"rollouts": StageOutput(runs=runs), "injections": StageOutput()} if wanted else None


async def work(runner: RecipeRunner, inputs: Inputs, prior: Prior | None = None) -> StageOutput:
    """The prior and the votes only steer. Records stay valid when either changes, so no key names them."""
    controls = controls_of(runner, inputs)
    replayers = [Replayer(runner, run, controls=controls) for run in failures(runner.recipe, inputs)]
    votes = inputs.get("votes", StageOutput()).votes
    cases = await asyncio.gather(
        *(propose(each, siblings_of(each.run, inputs), votes, prior) for each in replayers)
    )
    return StageOutput(
        cases=list(cases),
        replays=[replay for each in replayers for replay in each.new_replays],
        checks=controls.checks,
    )


def settings(recipe: Recipe, domain: str) -> object:
    analyzer = recipe.analyzer and [
        identities(recipe, [recipe.analyzer]),
        recipe.judges.window,
        prompt_digest("analyzer", "run"),
    ]
    return recipe.replay.repairs, recipe.replay.max_search, analyzer


def counts(output: StageOutput) -> dict[str, int]:
    return {
        "failures": len(output.cases),
        "candidates": sum(case.unresolved is None for case in output.cases),
        "replays": len(output.replays),
        "replay_calls": sum(replay.calls for replay in output.replays),
    }


REPAIRS = Stage(
    "repairs", 1, ("rollouts",), ("cases", "replays", "checks"), settings, work, failures, counts, lead=3.0
)
