"""Confirms or refutes each candidate with both arms, and has each confirmed step explained."""

import asyncio
from dataclasses import replace

from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.asking import prompt_digest
from misstep.labelling.judges.explainer import PROMPTS, explain
from misstep.labelling.stages.base import Inputs, Stage, StageOutput, controls_of, identities
from misstep.labelling.stages.repairs import siblings_of
from misstep.recipe.recipe import Recipe
from misstep.records import Case
from misstep.records.taxonomy import TAXONOMY_VERSION
from misstep.search.cases import confirm_reviewed, settle_injected, settle_natural
from misstep.search.replayer import Replayer


def candidates(recipe: Recipe, inputs: Inputs) -> list[Case]:
    cases = inputs["repairs"].cases + inputs["injections"].cases
    return [case for case in cases if case.unresolved is None or case.run_id in recipe.steps_to_confirm]


async def work(runner: RecipeRunner, inputs: Inputs) -> StageOutput:
    runs = {run.id: run for run in inputs["rollouts"].runs + inputs["injections"].runs}
    controls = controls_of(runner, inputs)

    async def settle(case: Case) -> StageOutput:
        replayer = Replayer(runner, runs[case.run_id], inputs["repairs"].replays, controls)
        siblings = siblings_of(replayer.run, inputs)
        if case.unresolved is None and case.origin == "injected":
            case = await settle_injected(replayer, case)
        elif case.unresolved is None:
            case = await settle_natural(replayer, siblings, case)
        case = await explain(runner, replayer.run, case, inputs["repairs"].replays + replayer.new_replays)
        step = runner.recipe.steps_to_confirm.get(case.run_id)
        if step is not None and not (case.confirmed and case.step == step):
            case = replace(case, moved=await confirm_reviewed(replayer, siblings, step))
        return StageOutput(cases=[case], replays=replayer.new_replays)

    output = StageOutput.joined(await asyncio.gather(*map(settle, candidates(runner.recipe, inputs))))
    return replace(output, checks=controls.checks)


def settings(recipe: Recipe, domain: str) -> object:
    """Keeping the branches or not changes no replay, and a tracer only steers.

    The default explainer follows the judges. A change of those keeps the labels, with their explanations.
    """
    named = recipe.replay.explainer
    explainer = named is not False and [
        identities(recipe, [named] if isinstance(named, str) else []),
        prompt_digest(*PROMPTS),
        TAXONOMY_VERSION,
    ]
    own = recipe.replay.model_dump(exclude={"explainer", "branches", "tracer"})
    return own, explainer, sorted(recipe.steps_to_confirm.items())


def counts(output: StageOutput) -> dict[str, int]:
    return {
        "candidates": len(output.cases),
        "confirmed": sum(case.confirmed for case in output.cases),
        "explained": sum(bool(case.explanation and case.explanation.reason) for case in output.cases),
        "replays": len(output.replays),
        "replay_calls": sum(replay.calls for replay in output.replays),
    }


# The search resumes here, and must find the analyzer's replies where the repairs stage left them.
REPLAYS = Stage(
    "replays",
    1,
    ("rollouts", "injections", "repairs"),
    ("cases", "replays", "checks"),
    settings,
    work,
    candidates,
    counts,
    journal_scope="repairs",
    lead=0.25,
)
