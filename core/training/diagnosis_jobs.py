"""The part of `diagnose` that needs a recipe's models: the judge panel and the retries."""

from collections.abc import Sequence
from dataclasses import dataclass

from misstep.execution.executor import Job
from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.panel import consensus, opinion_of, panel_votes
from misstep.models.journalling import Scope
from misstep.recipe.narrowing import idle_domain, only_agents
from misstep.recipe.recipe import Recipe
from misstep.records import Action, Entry, Run, Task
from misstep.records.errors import InputError
from misstep.training.failed_runs import Diagnosis, FailedRun
from misstep.training.retry import Retried, retry


@dataclass(frozen=True, slots=True)
class DiagnosisJob:
    failed: FailedRun
    diagnosis: Diagnosis | None
    """A tracer's. Without one, the panel is asked."""
    runs: int


def diagnosis_recipe(recipe: Recipe, failed_runs: Sequence[FailedRun], judged: bool) -> Recipe:
    """Only what this work uses, so that no other model is started and no other server need be up."""
    if judged and not recipe.panel:
        raise InputError("The recipe has no judges. Name some in judges.models, or give --tracer.")
    retried = sorted({failed.domain for failed in failed_runs if failed.task})
    for name in retried:
        if name not in recipe.domains or not recipe.domains[name].tasks:
            raise InputError(f"The recipe has no domain {name!r}. Give the recipe that built the release.")
    domains = {name: recipe.domains[name] for name in retried}
    narrowed = only_agents(recipe, domains or {"traces": idle_domain(recipe.panel[0].model)})
    if judged:
        return narrowed.model_copy(update={"judges": recipe.judges})
    return narrowed


def jobs_for(recipe: Recipe, wanted: Sequence[DiagnosisJob]) -> list[Job]:
    jobs = []
    for order, job in enumerate(wanted):
        failed = job.failed
        domain, task = failed.domain, failed.task
        if task is None:
            domain, task = next(iter(recipe.domains)), Task(failed.id, failed.question, "")
        jobs.append(Job(run_diagnosis, "diagnose", domain, task, job, Scope(failed.id), order))
    return jobs


async def run_diagnosis(runner: RecipeRunner, job: DiagnosisJob) -> tuple[Diagnosis, Retried | None]:
    failed = job.failed
    diagnosis = job.diagnosis or await _ask_panel(runner, failed)
    if failed.task is None:
        return diagnosis, None
    return diagnosis, await retry(runner, failed, diagnosis, job.runs)


async def _ask_panel(runner: RecipeRunner, failed: FailedRun) -> Diagnosis:
    tape = tuple(Entry(step.agent, step.kind, Action(step.content), None) for step in failed.steps)
    run = Run(failed.id, runner.task.id, "failure", failed.final_answer, tape)
    votes = await panel_votes(runner.recipe, runner.caller, failed.question, run)
    notes: dict[str, object] = {"votes": [vote.step for vote in votes]}
    if opinion := opinion_of(votes, consensus(votes, runner.recipe.quorum)):
        notes["failure_mode"] = opinion.mode or None
        return Diagnosis(failed.id, opinion.step, tape[opinion.step].agent, opinion.reason or None, notes)
    for vote in votes:
        if vote.error:
            return Diagnosis(failed.id, notes=notes | {"abstention": "error", "detail": vote.detail})
    return Diagnosis(failed.id, notes=notes | {"abstention": "no_consensus"})
