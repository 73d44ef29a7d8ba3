"""Gathers guesses at a failure's culprit. They steer the search, and are never evidence."""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from misstep.labelling.tracer import step_probabilities
from misstep.records import Run, Vote
from misstep.records.ids import digest
from misstep.search.analyzer import Analyzer
from misstep.search.priors import Hints, Prior
from misstep.search.replayer import Replayer
from misstep.search.siblings import partings

# A search of so few model steps gains less from a model's hint than the hint costs.
SHORT_RUN = 8
# One search in this many never hears the judges, so that they can be scored fairly.
WITHOUT_JUDGES = 5


async def gather_hints(
    replayer: Replayer, siblings: Sequence[Run], votes: Sequence[Vote], analyzer: Analyzer | None
) -> Hints:
    run, sites = replayer.run, replayer.sites
    named: dict[str, Mapping[int, float]] = {"siblings": _evenly(partings(run, siblings))}
    if len(sites) > SHORT_RUN:
        if analyzer:
            named["analyzer"] = _evenly(await analyzer.suspects())
        if tracer := replayer.runner.domain.tracer:
            question = replayer.runner.task.question
            chances = await asyncio.to_thread(step_probabilities, tracer, question, run.steps, run.answer)
            named["tracer"] = dict(enumerate(chances))
        named |= {f"judge {v.judge}": {v.step: 1} for v in votes if v.run_id == run.id and v.step is not None}
    return {source: _by_position(steps, sites) for source, steps in named.items() if any(steps.values())}


def steering(hints: Hints, prior: Prior, run: Run) -> tuple[str, ...]:
    """The kinds of hint that this search will follow."""
    kinds = {kind_of(source) for source in hints if prior.trusts(source)}
    if int(digest(run.id, "judges"), 16) % WITHOUT_JUDGES == 0:
        kinds.discard("judges")
    return tuple(sorted(kinds))


def kind_of(source: str) -> str:
    return "judges" if source.startswith("judge ") else source


def _evenly(steps: Iterable[int]) -> dict[int, float]:
    return dict.fromkeys(sorted(steps), 1.0)


def _by_position(steps: Mapping[int, float], sites: Sequence[int]) -> dict[int, float]:
    """A tool's result points at the model step that asked for it."""
    found: dict[int, float] = defaultdict(float)
    for step, weight in steps.items():
        found[max(bisect_right(sites, step) - 1, 0)] += weight
    total = sum(found.values())
    return {position: round(weight / total, 4) for position, weight in sorted(found.items())}
