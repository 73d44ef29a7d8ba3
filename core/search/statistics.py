"""The exact test behind every label. It may be read after any replay, and stopped or resumed at will.

It is a bet, pair by pair, that the fixed arm succeeds more often: a two-sample e-value. For rates a and b
with mean m, a pair multiplies the stake by its chance under (a, b) over its chance under (m, m). If the fixed
arm is no better, that factor has a mean of at most 1. By Ville's inequality the stake then ever reaches
1 / alpha with a chance of at most alpha. The stake is spread over several (a, b).
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import astuple
from functools import cache
from typing import Any

import numpy as np

from misstep.records import Tally

# Below this chance that the true effect is large enough, more replays are not worth their cost.
# Giving up can lose a label, but cannot make a wrong one.
FUTILITY = 0.1
_RATES = (np.arange(100) + 0.5) / 100


def _bets() -> tuple[Any, Any, Any]:
    """Large effects pass quickly on any bet, so most of the stake is on a modest one."""
    bets = [(0.55, 0.025, 0.66), (0.75, 0.17, 0.16), (0.92, 0.42, 0.08)]
    grid = np.arange(0.025, 1, 0.05)
    pairs = [(high, low) for high in grid for low in grid if high > low]
    bets += [(high, low, 0.1 / len(pairs)) for high, low in pairs]
    fixed, faulty_rates, stakes = np.array(bets).T
    return fixed, faulty_rates, np.log(stakes / stakes.sum())


_FIXED, _FAULTY, _LOG_STAKES = _bets()


@cache
def e_value(tally: Tally) -> float:
    """What a stake of 1 has become. An arm that errors left longer loses its most favourable replays."""
    pairs = min(tally.fixed_runs, tally.faulty_runs)
    fixed = max(tally.fixed_successes - (tally.fixed_runs - pairs), 0)
    faulty = min(tally.faulty_successes, pairs)

    def log_chance(wins: int, runs: int, rate: Any) -> Any:
        return wins * np.log(rate) + (runs - wins) * np.log1p(-rate)

    gain = log_chance(fixed, pairs, _FIXED) + log_chance(faulty, pairs, _FAULTY)
    gain -= log_chance(fixed + faulty, 2 * pairs, (_FIXED + _FAULTY) / 2)
    return float(np.exp(min(np.logaddexp.reduce(_LOG_STAKES + gain), 700)))


def anytime_p(tally: Tally, share: float = 1.0) -> float:
    """For a candidate that has this `share` of alpha. It is never below Fisher's p for the same counts."""
    return max(1 / max(e_value(tally) * share, 1.0), fisher_p(tally))


def pooled(first: Tally, second: Tally) -> Tally:
    return Tally(*(a + b for a, b in zip(astuple(first), astuple(second), strict=True)))


@cache
def fisher_p(tally: Tally) -> float:
    """Fisher's exact test, one-sided: that the fixed arm succeeds more often."""
    fixed, faulty = tally.fixed_runs, tally.faulty_runs
    wins = tally.fixed_successes + tally.faulty_successes
    fewest = max(wins - faulty, 0)
    # The chance of each count of the fixed arm's wins follows from that of the count before it.
    # scipy.stats has this too, but takes every worker most of a second to import.
    count = np.arange(fewest, min(fixed, wins), dtype=float)
    ratios = (fixed - count) * (wins - count) / ((count + 1) * (faulty - wins + count + 1))
    logs = np.append(0, np.cumsum(np.log(ratios)))
    chances = np.exp(logs - logs.max())
    return min(float(chances[tally.fixed_successes - fewest :].sum() / chances.sum()), 1.0)


@cache
def prob_effect_at_least(tally: Tally, min_effect: float) -> float:
    """The chance, under flat priors, that the true effect is at least `min_effect`."""

    def belief(wins: int, runs: int) -> Any:
        log = wins * np.log(_RATES) + (runs - wins) * np.log1p(-_RATES)
        weights = np.exp(log - log.max())
        return weights / float(weights.sum())

    large = np.subtract.outer(_RATES, _RATES) >= min(min_effect, 0.5) - 1e-9
    fixed = belief(tally.fixed_successes, tally.fixed_runs)
    return float(fixed @ large @ belief(tally.faulty_successes, tally.faulty_runs))


def paired_margin(first: Sequence[float], second: Sequence[float], runs: int) -> float:
    """Of a 95% t interval on tasks' rates. A few may agree by luck, so the runs' own noise is its floor."""
    from scipy.special import stdtrit

    if (tasks := len(first)) < 2:
        return math.inf
    between = statistics.variance(b - a for a, b in zip(first, second, strict=True)) / tasks
    smoothed = [(statistics.fmean(arm) * runs + 1) / (runs + 2) for arm in (first, second)]
    floor = sum(rate * (1 - rate) / (runs + 2) for rate in smoothed)
    return float(stdtrit(tasks - 1, 0.975)) * math.sqrt(max(between, floor))
