"""Guesses at a failure's culprit. They steer the search, and are never evidence."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

from misstep.records import Run
from misstep.records.ids import digest
from misstep.search.priors import Hints, Prior

# A search of so few model steps gains less from a model's hint than the hint costs.
SHORT_RUN = 8
# One search in this many never hears the judges, so that they can be scored fairly.
WITHOUT_JUDGES = 5


def by_position(named: Mapping[str, Mapping[int, float]], sites: Sequence[int]) -> Hints:
    """`named` has each source's weights, by step. A tool's result points at the step that asked for it."""
    hints: Hints = {}
    for source, steps in named.items():
        weights: dict[int, float] = defaultdict(float)
        for step, weight in steps.items():
            weights[max(bisect_right(sites, step) - 1, 0)] += weight
        if total := sum(weights.values()):
            hints[source] = {position: round(weights[position] / total, 4) for position in sorted(weights)}
    return hints


def steering(hints: Hints, prior: Prior, run: Run) -> tuple[str, ...]:
    """The kinds of hint that this search will follow."""
    kinds = {kind_of(source) for source in hints if prior.trusts(source)}
    if int(digest(run.id, "judges"), 16) % WITHOUT_JUDGES == 0:
        kinds.discard("judges")
    return tuple(sorted(kinds))


def kind_of(source: str) -> str:
    return "judges" if source.startswith("judge ") else source
