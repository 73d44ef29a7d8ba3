"""An exact sign test on pairs of restarts, which may be read after any pair.

A pair is one situation, restarted once under each recipe. If the new recipe is no better in any situation, a
pair whose two outcomes differ favours it at most half of the time. A bet on that is an e-value.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from misstep.records import Outcome
from misstep.records.errors import ErrorKind

Verdict = Literal["better", "worse", "unclear"]
_BETS = {0.62: 0.25, 0.75: 0.3, 0.88: 0.25, 0.98: 0.2}
"""The share of differing pairs that is bet on, and the part of the stake."""


@dataclass(frozen=True, slots=True)
class Pair:
    situation: str
    old: Outcome
    new: Outcome
    calls: int = 0
    detail: str | None = None
    """What went wrong, where one of them ended in an error."""
    old_error: ErrorKind | None = None
    new_error: ErrorKind | None = None

    @property
    def run_id(self) -> str:
        return self.situation.partition("@")[0]


@dataclass(frozen=True, slots=True)
class Counts:
    pairs: int
    before: float
    """The share of all restarts that succeeded. Dropping the errors would favour the recipe that has them."""
    after: float
    wins: int
    losses: int
    old_errors: int
    new_errors: int
    e_better: float
    e_worse: float

    @classmethod
    def of(cls, pairs: Iterable[Pair]) -> "Counts":
        seen = [(pair.old, pair.new) for pair in pairs]
        wins, losses = seen.count(("failure", "success")), seen.count(("success", "failure"))
        before, after = (sum(both[arm] == "success" for both in seen) / max(len(seen), 1) for arm in (0, 1))
        return cls(
            len(seen),
            before,
            after,
            wins,
            losses,
            sum(old == "error" for old, _ in seen),
            sum(new == "error" for _, new in seen),
            # An error may hide any outcome, so each test takes it as the one that counts against its verdict.
            _e_value(wins, sum(old != "failure" and new != "success" for old, new in seen)),
            _e_value(losses, sum(old != "success" and new != "failure" for old, new in seen)),
        )

    def p_values(self, better_share: float, worse_share: float) -> tuple[float, float]:
        """Of `better` and of `worse`, for tests that have these shares of alpha."""
        return 1 / max(self.e_better * better_share, 1), 1 / max(self.e_worse * worse_share, 1)

    def surely_within(self, change: float) -> bool:
        """Whether the true difference is very likely smaller than this, so that more pairs are wasted."""
        spread = math.sqrt(self.wins + self.losses + 2)
        hidden = self.old_errors + self.new_errors
        return abs(self.wins - self.losses) + hidden + 2 * spread < change * self.pairs


def verdict_of(p_better: float, p_worse: float, alpha: float) -> tuple[Verdict, float]:
    if p_worse <= alpha:
        return "worse", p_worse
    return ("better", p_better) if p_better <= alpha else ("unclear", min(p_better, p_worse))


def _e_value(wins: int, losses: int) -> float:
    logs = (wins * math.log(2 * rate) + losses * math.log(2 - 2 * rate) for rate in _BETS)
    return sum(stake * math.exp(min(log, 700)) for stake, log in zip(_BETS.values(), logs, strict=True))
