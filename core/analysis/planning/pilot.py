"""Runs a few tasks of each domain through every stage, to measure what the whole would take."""

import time
from collections import Counter
from dataclasses import dataclass

from misstep.execution.adhoc_jobs import run_jobs
from misstep.execution.executor import Job
from misstep.execution.progress import Progress
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.labelling.project import Project
from misstep.labelling.stages import run_stages
from misstep.labelling.stages.base import StageOutput, distinct
from misstep.models.journalling import Scope
from misstep.models.usage import Usage
from misstep.records import Run, Task


@dataclass(frozen=True, slots=True)
class Pilot:
    domain: str
    tasks: int
    counts: Counter[str]
    errors: dict[str, str]
    """An example of each kind."""
    usage: Usage
    money: float
    seconds: float
    """The domain's part of the whole pilot's time, by its calls."""
    holding_the_answer: list[tuple[Task, Run]]
    """Failed rollouts whose reply has the gold answer in it."""


async def _every_stage(runner: RecipeRunner, inputs: None) -> dict[str, StageOutput]:
    return await run_stages(runner)


def run_pilot(project: Project, size: int, progress: Progress) -> list[Pilot]:
    recipe = project.recipe
    domains = [name for name, spec in recipe.domains.items() if spec.tasks]
    tasks = [(domain, task) for domain in domains for task in project.tasks[domain].tasks[:size]]
    jobs = [
        Job(_every_stage, domain, domain, task, None, Scope(f"{n}"), n)
        for n, (domain, task) in enumerate(tasks)
    ]
    results = run_jobs(recipe, project.folder, jobs, len(jobs), progress)
    seconds = time.monotonic() - (progress.began or time.monotonic())
    pilots = []
    for domain in domains:
        own = [done for job, done in zip(jobs, results, strict=True) if job.domain == domain]
        usage, money = Usage(), 0.0
        for (model, stage), used in progress.spending.items():
            if stage == domain:
                usage.add(used)
                money += recipe.models[model].cost(used.prompt_tokens, used.completion_tokens)
        errors = dict(error for done in own for output in done.values() for error in output.errors)
        part = usage.calls / max(progress.usage.calls, 1)
        counts = sum(map(_counts, own), Counter[str]())
        grader = RecipeDomain(domain, recipe, project.folder).grader
        doubtful = [
            (task, run)
            for task, done in zip(project.tasks[domain].tasks[:size], own, strict=True)
            for run in distinct(done["rollouts"].runs, "failure")
            if task.answer and grader.states_answer(task, run.answer)
        ]
        pilots.append(
            Pilot(
                domain,
                len(own),
                counts,
                {str(k): v for k, v in errors.items()},
                usage,
                money,
                seconds * part,
                doubtful,
            )
        )
    return pilots


def _counts(done: dict[str, StageOutput]) -> Counter[str]:
    counts = Counter[str](run.outcome for run in done["rollouts"].runs)
    replays, attempts = done["repairs"].replays + done["replays"].replays, done["injections"].attempts
    counts.update(
        natural=len(distinct(done["rollouts"].runs, "failure")),
        attempts=len(attempts),
        replays=len(replays) + len(attempts),
    )
    counts["diverged"] = sum(r.error == "divergence" for r in replays) + sum(
        a.error == "divergence" for a in attempts
    )
    counts["confirmed_natural"] = len(done["repairs"].confirmed)
    counts["confirmed_injected"] = len(done["replays"].confirmed)
    return counts
