"""Runs a failed task again, with and without its diagnosis, and measures the difference."""

import asyncio
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel

from misstep.labelling.job import RecipeRunner
from misstep.search.statistics import paired_margin
from misstep.training.failed_runs import Diagnosis, FailedRun

_QUOTED = 300


@dataclass(frozen=True, slots=True)
class Retried:
    feedback: str | None
    withheld: bool
    """Whether a part of the feedback was left out because it states the gold answer."""
    runs: int
    """In each arm. A retry that ended in an error counts as no success."""
    plain_successes: int
    feedback_successes: int
    errors: int


class Gain(BaseModel):
    """Success rates are means over tasks, since the failed runs of one task are not independent."""

    tasks: int
    runs: int
    plain: float
    with_feedback: float
    gain: float
    low: float
    high: float
    without_diagnosis: int
    withheld: int
    errors: int


async def retry(runner: RecipeRunner, failed: FailedRun, diagnosis: Diagnosis, runs: int) -> Retried:
    feedback, withheld = feedback_for(runner, failed, diagnosis)
    task = replace(runner.task, question=f"{runner.task.question}\n\n{feedback}")
    # The agents read the feedback. The grader does not.
    advised = RecipeRunner(runner.domain, task, runner.caller, graded_as=runner.task)

    async def pair(index: int) -> tuple[str, str]:
        sample = f"retry/{runner.recipe.seed}/{failed.id}/{index}"
        arms = (runner, advised) if feedback else (runner,)
        played = await asyncio.gather(*(arm.play(sample, keep_tape=False) for arm in arms))
        return played[0].run.outcome, played[-1].run.outcome

    pairs = await asyncio.gather(*map(pair, range(runs)))
    plain, helped = (sum(both[arm] == "success" for both in pairs) for arm in (0, 1))
    return Retried(feedback, withheld, runs, plain, helped, sum("error" in both for both in pairs))


def feedback_for(runner: RecipeRunner, failed: FailedRun, diagnosis: Diagnosis) -> tuple[str | None, bool]:
    """One line that starts with `#`, so that a task which is a program stays one."""
    if diagnosis.step is None:
        return None, False
    step = failed.steps[diagnosis.step]
    parts = {"The step was": step.content, "What was wrong": diagnosis.reason or ""}
    text, withheld = f"# An earlier attempt failed because of a step by {_one_line(step.agent)}.", False
    for lead, whole in parts.items():
        shown = _one_line(whole)
        if any(runner.domain.grader.states_answer(runner.task, form) for form in (whole, shown) if form):
            withheld = True
        elif shown:
            text += f' {lead}: "{shown}"'
    return f"{text} Avoid that mistake.", withheld


def gain_of(results: Sequence[tuple[FailedRun, Retried]]) -> Gain | None:
    """None if no retry could be run."""
    by_task: dict[tuple[str, str], list[Retried]] = defaultdict(list)
    for failed, retried in results:
        by_task[failed.domain, failed.question].append(retried)
    if all(retried.errors == retried.runs for _, retried in results):
        return None
    sizes = [sum(retried.runs for retried in group) for group in by_task.values()]

    def rates(count: Callable[[Retried], int]) -> list[float]:
        return [sum(map(count, group)) / size for group, size in zip(by_task.values(), sizes, strict=True)]

    plain = rates(lambda retried: retried.plain_successes)
    helped = rates(lambda retried: retried.feedback_successes)
    # An error may hide any outcome.
    hidden = rates(lambda retried: retried.errors)
    gain = statistics.fmean(helped) - statistics.fmean(plain)
    margin = paired_margin(plain, helped, sum(sizes)) + statistics.fmean(hidden)
    return Gain(
        tasks=len(by_task),
        runs=sum(sizes),
        plain=statistics.fmean(plain),
        with_feedback=statistics.fmean(helped),
        gain=gain,
        low=max(gain - margin, -1.0),
        high=min(gain + margin, 1.0),
        without_diagnosis=sum(retried.feedback is None for _, retried in results),
        withheld=sum(retried.withheld for _, retried in results),
        errors=sum(retried.errors for _, retried in results),
    )


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _QUOTED else f"{line[:_QUOTED]}..."
