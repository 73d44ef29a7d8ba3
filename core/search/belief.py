"""Noisy bisection: what the probes so far say about where a run lost its chance.

Positions count a run's model steps. The chance of success when the agent at a position is asked again is
taken to follow a `high` curve up to and including the culprit, and a `low` curve after it; or else a `level`
curve with no drop. A high curve is flat, or rises as the steps run out at which the agents could still slip.
A low curve is flat, or fades as the steps run out in which they could still recover. No curve is known, so
belief is kept over all of them. One failed probe therefore proves little, as it should.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Curve = tuple[str, float]
"""`flat` at a rate, `rising` from a rate, or `fading` with a rate of recovery per step."""
Curves = dict[Curve, float]
"""Each curve with its weight before anything has been learned."""

SMALLEST_DROP = 0.3


def _curves(kind: str, weights: dict[float, float]) -> Curves:
    return {(kind, rate): weight for rate, weight in weights.items()}


_RISING = _curves("rising", {0.15: 0.5, 0.3: 1.0, 0.45: 1.0, 0.6: 1.0, 0.75: 0.5})
_HIGHS = _curves("flat", {0.35: 1.0, 0.5: 1.5, 0.65: 1.5, 0.8: 2.0, 0.95: 2.0}) | _RISING


@dataclass(frozen=True)
class Weights:
    """A prior over one family's curves. Each tuple sums to 1."""

    highs: tuple[float, ...]
    lows: tuple[float, ...]
    levels: tuple[float, ...]
    no_drop: float


@dataclass(frozen=True, eq=False)
class Family:
    highs: Curves
    lows: Curves
    levels: Curves
    no_drop: float

    @property
    def default(self) -> Weights:
        groups = (np.array(list(curves.values())) for curves in (self.highs, self.lows, self.levels))
        highs, lows, levels = (tuple((group / group.sum()).tolist()) for group in groups)
        return Weights(highs, lows, levels, self.no_drop)


COLLAPSE = Family(
    highs=_HIGHS,
    lows=_curves("flat", {0.003: 8.0, 0.05: 1.0, 0.15: 0.5, 0.3: 0.3})
    | _curves("fading", dict.fromkeys((0.001, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5), 1.0)),
    levels=_curves("flat", {0.003: 0.7, 0.05: 0.2, 0.15: 0.1}),
    no_drop=0.15,
)
"""The run lost its chance at one step, or never had one."""
SETBACK = Family(
    highs=_HIGHS,
    lows=_curves("flat", {0.2: 1.0, 0.3: 1.0, 0.45: 1.0, 0.6: 0.5}),
    levels=_curves("flat", {0.2: 0.5, 0.35: 1.5, 0.5: 2.0, 0.65: 2.0, 0.8: 2.0, 0.95: 2.0}) | _RISING,
    no_drop=0.75,
)
"""Up to that step, the run had already lost part of its chance, or had not."""


@lru_cache(maxsize=256)
def _rates(family: Family, size: int) -> tuple[Floats, ...]:
    """The high, low and level curves of a run of this size, indexed by position and curve."""
    left = np.arange(size, 0, -1)

    def rates(kind: str, rate: float) -> Floats:
        if kind == "flat":
            return np.full(size, rate)
        return np.minimum(rate ** (left / size) if kind == "rising" else 1 - (1 - rate) ** left, 0.97)

    groups = (family.highs, family.lows, family.levels)
    return tuple(np.array([rates(*curve) for curve in curves]).T for curves in groups)


@dataclass(frozen=True)
class Belief:
    """A posterior. `drops` is indexed by culprit, high curve and low curve, and `level` by level curve."""

    drops: Floats
    level: Floats
    rates: tuple[Floats, ...]
    size: int

    @classmethod
    def of(cls, family: Family, weights: Weights, places: Floats, wins: Floats, losses: Floats) -> Self:
        """`places` weighs the first positions as the culprit, and only their probes are read."""
        known = len(places)
        rates = highs, lows, levels = tuple(each[:known] for each in _rates(family, len(wins)))
        after = np.vstack([lows[1:], np.zeros(lows.shape[1])])
        prior = (highs[:, :, None] - after[:, None, :] >= SMALLEST_DROP) * np.outer(
            weights.highs, weights.lows
        )
        prior *= (places / places.sum() / prior.sum(axis=(1, 2)) * (1 - weights.no_drop))[:, None, None]
        won, lost = wins[:known, None], losses[:known, None]
        up_to = np.cumsum(_log_chance(won, lost, highs), axis=0)
        low = np.cumsum(_log_chance(won, lost, lows), axis=0)
        drops = np.log(prior + 1e-300) + up_to[:, :, None] + (low[-1] - low)[:, None, :]
        level = np.log(np.array(weights.levels) * weights.no_drop) + _log_chance(won, lost, levels).sum(
            axis=0
        )
        top = max(drops.max(), level.max())
        drops, level = np.exp(drops - top), np.exp(level - top)
        total = drops.sum() + level.sum()
        return cls(drops / total, level / total, rates, len(wins))

    @property
    def culprits(self) -> Floats:
        chances: Floats = self.drops.sum(axis=(1, 2))
        return chances

    @property
    def no_drop(self) -> float:
        return float(self.level.sum())

    def best_probe(self) -> int:
        highs, lows, levels = self.rates
        positions = np.arange(len(highs))
        high, low = self.drops.sum(axis=2) @ highs.T, self.drops.sum(axis=1) @ lows.T
        joint = np.vstack(
            [np.where(positions[None, :] <= positions[:, None], high, low), levels @ self.level]
        )
        return most_informative(np.append(self.culprits, self.no_drop), joint, self.size)


def most_informative(chances: Floats, joint: Floats, size: int) -> int:
    """The position whose probe tells most per model call. Late probes are the cheap ones.

    `joint` has the chance that a hypothesis holds and a probe succeeds, by hypothesis and position.
    """
    weight = chances + 1e-300
    information = _entropy(joint.sum(axis=0)) - weight @ _entropy(joint / weight[:, None])
    # Rounded, so that the last bit of a float never decides what is asked of a model.
    return int(np.argmax(np.round(information / (size - np.arange(joint.shape[1]) + 1), 9)))


def _log_chance(wins: Floats, losses: Floats, rate: Floats) -> Floats:
    chance: Floats = wins * np.log(rate) + losses * np.log1p(-rate)
    return chance


def _entropy(chance: Floats) -> Floats:
    chance = np.clip(chance, 1e-9, 1 - 1e-9)
    return -_log_chance(chance, 1 - chance, chance)
