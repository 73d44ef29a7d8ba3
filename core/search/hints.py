"""Guesses at a failure's culprit. They steer the search, and are never evidence."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from misstep.records import Run
from misstep.records.ids import digest
from misstep.search.chain import Floats

# A search of so few model steps gains less from a model's hint than the hint costs.
SHORT_RUN = 8
# One search in this many never hears the judges, so that they can be scored fairly.
WITHOUT_JUDGES = 5
_WEIGHTS = {"siblings": 0.1}
_MODELS_WEIGHT = 0.35
"""Beside a weight of 1 for all steps alike. Three judges who agree move half of the prior to their step."""

Hints = dict[str, dict[int, float]]
"""By source, its chance for each position that it names. A judge's source is `judge` and its seat."""


def followed(named: Mapping[str, Mapping[int, float]], run: Run) -> Hints:
    """`named` has each source's weights, by step. A tool's result points at the step that asked for it."""
    sites, hints = run.model_steps, {}
    hears_judges = int(digest(run.id, "judges"), 16) % WITHOUT_JUDGES
    for source, steps in named.items():
        weights: dict[int, float] = defaultdict(float)
        for step, weight in steps.items():
            weights[max(bisect_right(sites, step) - 1, 0)] += weight
        total = sum(weights.values())
        if total and (hears_judges or _kind_of(source) != "judges"):
            hints[source] = {position: weight / total for position, weight in weights.items()}
    return hints


def kinds_of(hints: Hints) -> tuple[str, ...]:
    return tuple(sorted(set(map(_kind_of, hints))))


def shares_of(hints: Hints, size: int) -> Floats:
    """How much of all that happens in the run is expected at each position."""
    shares = np.full(size, 1 / size)
    for source, named in hints.items():
        shares[list(named)] += _WEIGHTS.get(source, _MODELS_WEIGHT) * np.array(list(named.values()))
    shares /= shares.sum()
    return shares


def _kind_of(source: str) -> str:
    return "judges" if source.startswith("judge ") else source
