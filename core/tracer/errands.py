"""The part of `diagnose` that needs a recipe's models: the judge panel and the retries."""

from collections.abc import Sequence
from dataclasses import dataclass

from misstep.domain import Bench
from misstep.errors import InputError
from misstep.judges.panel import consensus, opinion_of, panel_votes
from misstep.recipe.domains import DomainSpec
from misstep.recipe.labelling import InjectSpec, JudgesSpec, ReplaySpec
from misstep.recipe.recipe import Recipe
from misstep.records import Action, Entry, Run, Task
from misstep.runtime.worker import Job
from misstep.tracer.retry import Retried, retry
from misstep.tracer.subjects import Diagnosis, Subject


@dataclass(frozen=True, slots=True)
class Errand:
    subject: Subject
    diagnosis: Diagnosis | None
    """A tracer's. Without one, the panel is asked."""
    runs: int


def errand_recipe(recipe: Recipe, subjects: Sequence[Subject], judged: bool) -> Recipe:
    """Only what this work uses, so that no other model is started and no other server need be up."""
    if judged and not recipe.panel:
        raise InputError("The recipe has no judges. Name some in judges.models, or give --tracer.")
    retried = sorted({subject.domain for subject in subjects if subject.task})
    if lacking := [name for name in retried if name not in recipe.domains or not recipe.domains[name].tasks]:
        raise InputError(f"The recipe has no domain {lacking[0]!r}. Give the recipe that built the release.")
    domains = {name: recipe.domains[name] for name in retried}
    unused = {"inject": InjectSpec(faults=()), "replay": ReplaySpec(repairs=())}
    return recipe.model_copy(
        update=unused
        | {
            "domains": domains or {"traces": _idle_domain(recipe.panel[0].model)},
            "judges": recipe.judges if judged else JudgesSpec(models=()),
        }
    )


def jobs_for(recipe: Recipe, errands: Sequence[Errand]) -> list[Job]:
    jobs = []
    for order, errand in enumerate(errands):
        subject = errand.subject
        domain = subject.domain if subject.task else next(iter(recipe.domains))
        task = subject.task or Task(subject.id, subject.question, "")
        jobs.append(Job(run_errand, "diagnose", domain, task, errand, subject.id, order))
    return jobs


async def run_errand(bench: Bench, errand: Errand) -> tuple[Diagnosis, Retried | None]:
    subject = errand.subject
    diagnosis = errand.diagnosis or await _ask_panel(bench, subject)
    return diagnosis, await retry(bench, subject, diagnosis, errand.runs) if subject.task else None


async def _ask_panel(bench: Bench, subject: Subject) -> Diagnosis:
    tape = tuple(Entry(step.agent, step.kind, Action(step.content), None) for step in subject.steps)
    run = Run(subject.id, bench.task.id, "failure", subject.final_answer, tape)
    votes = await panel_votes(bench.recipe, bench.caller, subject.question, run)
    notes: dict[str, object] = {"votes": [vote.step for vote in votes]}
    if opinion := opinion_of(votes, consensus(votes, bench.recipe.quorum)):
        notes["failure_mode"] = opinion.mode or None
        return Diagnosis(subject.id, opinion.step, tape[opinion.step].agent, opinion.reason or None, notes)
    if failed := next((vote for vote in votes if vote.error), None):
        return Diagnosis(subject.id, notes=notes | {"abstention": "error", "detail": failed.detail})
    return Diagnosis(subject.id, notes=notes | {"abstention": "no_consensus"})


def _idle_domain(model: str) -> DomainSpec:
    """Every job belongs to a domain. This one is never played."""
    team = {"model": model, "agents": [{"name": "idle", "prompt": "idle"}]}
    return DomainSpec.model_validate(
        {"tasks": {"generator": "word_problems"}, "grader": "exact", "team": team}
    )
