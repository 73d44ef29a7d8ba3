"""Asks the analyzer, the tracer and the judges which step they suspect."""

import asyncio
from collections.abc import Mapping, Sequence

from misstep.labelling.job import RecipeRunner
from misstep.labelling.judges.analyzer import Analyzer
from misstep.labelling.tracer import step_probabilities
from misstep.records import Run, Vote
from misstep.search.hints import SHORT_RUN
from misstep.search.settle import Guesses


async def guesses_at(
    runner: RecipeRunner, run: Run, votes: Sequence[Vote], analyzer: Analyzer | None
) -> Guesses:
    if len(run.model_steps) <= SHORT_RUN:
        return {}
    named: dict[str, Mapping[int, float]] = {}
    if analyzer:
        named["analyzer"] = dict.fromkeys(await analyzer.suspects(run), 1.0)
    if tracer := runner.domain.tracer:
        chances = await asyncio.to_thread(
            step_probabilities, tracer, runner.task.question, run.steps, run.answer
        )
        named["tracer"] = dict(enumerate(chances))
    for vote in votes:
        if vote.run_id == run.id and vote.step is not None:
            named[f"judge {vote.judge}"] = {vote.step: 1.0}
    return named
