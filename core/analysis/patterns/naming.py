"""Has a model name and summarise the largest patterns. It never changes which runs belong to one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from misstep.analysis.patterns.patterns import Pattern
from misstep.execution.adhoc_jobs import run_jobs
from misstep.execution.executor import Job
from misstep.execution.progress import Progress
from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.asking import ask_json, object_schema, render
from misstep.models.journalling import Scope
from misstep.recipe.narrowing import idle_domain, only_agents
from misstep.recipe.recipe import Recipe
from misstep.records import Message, Task
from misstep.records.errors import RunError

MOST_NAMED = 20
_NAME_CHARACTERS, _SUMMARY_CHARACTERS = 80, 400


def with_names(
    patterns: Sequence[Pattern], recipe: Recipe, folder: Path, progress: Progress
) -> list[Pattern]:
    model, wanted = recipe.explainer or recipe.first_model, patterns[:MOST_NAMED]
    jobs = [
        Job(named, "names", "idle", Task(each.id, "", ""), each, Scope(each.id), order)
        for order, each in enumerate(wanted)
    ]
    recipe = only_agents(recipe, {"idle": idle_domain(model)})
    return [*run_jobs(recipe, folder, jobs, len(jobs), progress), *patterns[MOST_NAMED:]]


async def named(runner: RecipeRunner, pattern: Pattern) -> Pattern:
    """The pattern as it was, if the model gives no usable name."""
    (model,) = runner.recipe.agent_models(runner.domain.name)
    schema = object_schema(summary={"type": "string"}, name={"type": "string"})
    messages = [Message.of("user", render("pattern", pattern=pattern))]
    try:
        reply, _ = await ask_json(runner.caller, model, messages, schema, pattern.id, runner.recipe.judges)
    except RunError:
        return pattern
    name, summary = (" ".join(reply[key].split()) if reply else "" for key in ("name", "summary"))
    if not (name and summary):
        return pattern
    by = runner.recipe.models[model].public_name
    return replace(pattern, name=name[:_NAME_CHARACTERS], summary=summary[:_SUMMARY_CHARACTERS], named_by=by)
