"""Searches each natural failure for its decisive step, and confirms that step."""

import asyncio
from functools import partial

from misstep.labelling.hints import guesses_at
from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.analyzer import Analyzer
from misstep.labelling.judges.asking import prompt_digest
from misstep.labelling.stages.base import Inputs, Stage, StageOutput, controls_of, distinct, identities
from misstep.recipe.recipe import Recipe
from misstep.records import Run, Unsettled
from misstep.search.hints import SHORT_RUN
from misstep.search.priors import Prior
from misstep.system.explain import explain


def siblings_of(run: Run, inputs: Inputs) -> list[Run]:
    return [other for other in inputs["rollouts"].runs if other.id != run.id]


def failures(recipe: Recipe, inputs: Inputs) -> list[Run]:
    return distinct(inputs["rollouts"].runs, "failure")


def hears_judges(recipe: Recipe, inputs: Inputs) -> bool:
    """Whether a search of this task can use the judges' votes."""
    long_failure = any(len(run.model_steps) > SHORT_RUN for run in failures(recipe, inputs))
    return bool(long_failure and recipe.panel and recipe.replay.repairs)


async def work(runner: RecipeRunner, inputs: Inputs, prior: Prior | None = None) -> StageOutput:
    """The prior and the votes only steer. Records stay valid when either changes, so no key names them."""
    controls, votes = controls_of(runner, inputs), inputs.get("votes", StageOutput()).votes

    async def search(run: Run) -> StageOutput:
        analyzer = Analyzer.of(runner)
        finding, replays = await explain(
            runner,
            run,
            runner.recipe.replay,
            siblings_of(run, inputs),
            controls,
            analyzer=analyzer,
            guess=partial(guesses_at, runner, run, votes, analyzer),
            prior=prior,
        )
        verdict = finding.verdict
        if isinstance(verdict, Unsettled) and analyzer and analyzer.error:
            verdict = Unsettled(
                run.task_id, run.id, "errors", f"the analyzer: {analyzer.error}", analyzer.error.kind
            )
        output = StageOutput(replays=replays)
        output.add_verdict(verdict)
        if finding.searched:
            output.searches.append(finding.searched)
        return output

    output = StageOutput.joined(await asyncio.gather(*map(search, failures(runner.recipe, inputs))))
    output.checks = controls.checks
    return output


def settings(recipe: Recipe, domain: str) -> object:
    """Keeping the branches or not changes no replay, and a tracer only steers."""
    analyzer = recipe.analyzer and [
        identities(recipe, [recipe.analyzer]),
        recipe.judges.window,
        prompt_digest("analyzer", "run"),
    ]
    return recipe.replay.model_dump(exclude={"analyzer", "explainer", "branches", "tracer"}), analyzer


def counts(output: StageOutput) -> dict[str, int]:
    return {
        "failures": len(output.confirmed) + len(output.unsettled) + len(output.source_labels),
        "confirmed": len(output.confirmed),
        "replays": len(output.replays),
        "replay_calls": sum(replay.calls for replay in output.replays),
    }


REPAIRS = Stage(
    "repairs",
    1,
    ("rollouts",),
    ("confirmed", "unsettled", "source_labels", "searches", "replays", "checks"),
    settings,
    work,
    failures,
    counts,
    steered_by=("votes",),
    lead=3.0,
)
