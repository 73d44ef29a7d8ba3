"""The share of a run's lost chance that a prediction captures. A run may lose it at several steps."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Self

from pydantic import BaseModel

from misstep.release.shares import Share, design_effect


class Capture(NamedTuple):
    """Of one label."""

    task: str
    share: float
    """That of the predicted step."""
    best: float
    """That of the step which lost most."""


class Captured(BaseModel):
    """Means over the labels that have each step's share. The 95% interval is approximate."""

    value: float
    low: float
    high: float
    best: float
    labels: int

    @classmethod
    def of(cls, captures: Sequence[Capture]) -> Self | None:
        if not captures:
            return None
        tasks, shares, best = zip(*captures, strict=True)
        value = fmean(shares)
        size = max(round(len(shares) / design_effect(tasks, shares)), 1)
        bounds = Share.of(round(value * size), size)
        return cls(
            value=round(value, 4),
            low=bounds.low,
            high=bounds.high,
            best=round(fmean(best), 4),
            labels=len(shares),
        )

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"
