"""What a domain's earlier searches say about its next: where drops fall, how deep, and which hints are right.

A prior decides only where a search looks and when it proposes a step. The exact test never reads it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from misstep.records import Searched
from misstep.search.belief import COLLAPSE, SETBACK, Belief, Family, Floats, Weights

WAVES = {8: 8, 72: 72, 2000: 216}
"""From each position on, the number of a domain's first tasks that a task learns from.

A wave holds up the next for as long as its slowest search, so there are few. The last has long ended when
it is first used.
"""
MOST_SEARCHES = 300
ROUNDS = 12
# The default weights count as this many searches, so that no curve is ever ruled out.
STRENGTH = 4.0
# How much less likely a setback is for each step further before the collapse.
NEARNESS = 0.7
# A coefficient of 1 suits a hint that is right half the time. A judge has no say until it has a record.
_DEFAULT_COEFFICIENTS = {"siblings": 0.4, "analyzer": 0.4, "tracer": 0.4}
_NEAR = np.array([1, 2, 3, 2, 1]) / 9

Hints = dict[str, dict[int, float]]
"""By source, its chance for each position that it names. A judge's source is `judge` and its seat."""


@dataclass(frozen=True)
class Prior:
    collapse: Weights = COLLAPSE.default
    setback: Weights = SETBACK.default
    coefficients: dict[str, float] = field(default_factory=_DEFAULT_COEFFICIENTS.copy)
    """Of a log-linear model of the culprit's position, by feature."""

    def places(self, size: int, hints: Hints) -> Floats:
        features = _features(size, hints)
        return _softmax(sum((self.coefficients.get(n, 0) * x for n, x in features.items()), np.zeros(size)))

    def trusts(self, source: str) -> bool:
        return self.coefficients.get(source, 0) + self.coefficients.get(f"near {source}", 0) > 0.1


def teachers_of(position: int) -> int:
    """How many of a domain's first tasks the task at this position learns from."""
    return max((size for first, size in WAVES.items() if first <= position), default=0)


def setback_places(collapse: int) -> Floats:
    return np.append(NEARNESS ** np.arange(collapse, 0, -1), 0)


def learn(records: Sequence[Searched]) -> Prior:
    """Expectation-maximisation on the searches' probes, however each search chose them."""
    records, prior = records[:MOST_SEARCHES], Prior()
    if not records:
        return prior
    counts = [(np.array(each.wins, float), np.array(each.losses, float)) for each in records]
    hints = [_hints_of(each) for each in records]
    features = [_features(len(each.wins), own) for each, own in zip(records, hints, strict=True)]
    for _ in range(ROUNDS):
        collapses, setbacks = _Sums(COLLAPSE), _Sums(SETBACK)
        culprits = []
        for record, own_hints, (wins, losses) in zip(records, hints, counts, strict=True):
            belief = Belief.of(COLLAPSE, prior.collapse, prior.places(len(wins), own_hints), wins, losses)
            collapses.add(belief)
            culprits.append(belief.culprits)
            if record.collapse:
                setbacks.add(Belief.of(SETBACK, prior.setback, setback_places(record.collapse), wins, losses))
        prior = Prior(collapses.weights, setbacks.weights, _newton_step(prior, features, culprits))
    # Where many tasks are hopeless, the others must not be given up any sooner for it.
    no_drop = min(prior.collapse.no_drop, COLLAPSE.no_drop)
    return replace(prior, collapse=replace(prior.collapse, no_drop=no_drop))


def _hints_of(record: Searched) -> Hints:
    hints: Hints = {}
    for hint in record.hints:
        hints.setdefault(hint.source, {})[hint.position] = hint.weight
    return hints


class _Sums:
    """How many searches each curve accounts for."""

    def __init__(self, family: Family) -> None:
        default = family.default
        self._highs, self._lows, self._levels = (
            np.array(weights) * STRENGTH for weights in (default.highs, default.lows, default.levels)
        )
        self._no_drop, self._total = default.no_drop * STRENGTH, STRENGTH

    def add(self, belief: Belief) -> None:
        self._highs += belief.drops.sum(axis=(0, 2))
        self._lows += belief.drops.sum(axis=(0, 1))
        self._levels += belief.level
        self._no_drop += belief.no_drop
        self._total += 1

    @property
    def weights(self) -> Weights:
        groups = (self._highs, self._lows, self._levels)
        highs, lows, levels = (tuple(np.round(group / group.sum(), 6).tolist()) for group in groups)
        return Weights(highs, lows, levels, round(self._no_drop / self._total, 6))


def _features(size: int, hints: Hints) -> dict[str, Floats]:
    along = (np.arange(size) + 0.5) / size * 2 - 1
    found = {"along": along, "middle": 1 - along**2}
    pointed = {"first": {0: 1.0}, "last": {size - 1: 1.0}, **hints}
    for source, named in pointed.items():
        chances = np.zeros(size)
        chances[list(named)] = list(named.values())
        found[source] = np.log1p(size * chances)
        if source in hints:
            found[f"near {source}"] = np.log1p(size * np.convolve(chances, _NEAR)[2:-2])
    return found


def _newton_step(
    prior: Prior, features: Sequence[Mapping[str, Floats]], culprits: Sequence[Floats]
) -> dict[str, float]:
    """Towards the coefficients that best predict the culprits, held near their defaults by a ridge."""
    names = sorted({*prior.coefficients}.union(*features))
    now = np.array([prior.coefficients.get(name, 0) for name in names])
    ridge = np.array([8.0 if name.startswith("near") else 2.0 for name in names])
    gradient = ridge * (np.array([_DEFAULT_COEFFICIENTS.get(name, 0) for name in names]) - now)
    hessian = np.diag(ridge)
    for own, seen in zip(features, culprits, strict=True):
        matrix = np.array([own.get(name, np.zeros(len(seen))) for name in names])
        expected = _softmax(now @ matrix)
        centred = matrix - (matrix @ expected)[:, None]
        gradient += centred @ seen
        hessian += seen.sum() * (centred * expected) @ centred.T
    step = np.linalg.solve(hessian, gradient)
    step /= max(np.abs(step).max() / 0.4, 1)
    return dict(zip(names, np.round(now + step, 4).tolist(), strict=True))


def _softmax(scores: Floats) -> Floats:
    """A twentieth of the weight is spread evenly, so that no position is ruled out."""
    weights = np.exp(scores - scores.max())
    chances: Floats = 0.95 * weights / weights.sum() + 0.05 / len(scores)
    return chances
