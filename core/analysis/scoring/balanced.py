"""Step accuracy in which every position counts alike, however many labels lie there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Self

from pydantic import BaseModel

from misstep.release.guessers import Guessed
from misstep.release.shares import Share, design_effect

LAST = -1
RANDOM = "random step"


def position_of(step: int, length: int) -> int:
    """A step's number. Last steps are one position, or "always the last" would gain where lengths vary."""
    return LAST if 0 < step == length - 1 else step


class Balanced(BaseModel):
    """The mean, over the positions that hold a label, of the accuracy on that position's labels."""

    value: float
    low: float
    high: float
    positions: int

    @classmethod
    def of(cls, results: Iterable[tuple[int, float]], clustering: float = 1.0) -> Self:
        """Each result is a label's position, and whether it was hit (or the chance of that).

        `clustering` is the design effect.
        """
        groups = defaultdict(list)
        for position, hit in results:
            groups[position].append(hit)
        value = fmean(map(fmean, groups.values()))
        # Kish's effective sample size: a position with few labels makes the mean less sure.
        size = round(len(groups) ** 2 / sum(1 / len(hits) for hits in groups.values()))
        size = max(round(size / clustering), 1)
        share = Share.of(round(value * size), size)
        return cls(value=round(value, 4), low=share.low, high=share.high, positions=len(groups))

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


def balanced_guessers(guessed: Sequence[Guessed]) -> dict[str, Balanced]:
    results = defaultdict[str, list[tuple[int, float]]](list)
    for row, guesses in guessed:
        step, length = row["decisive_step"], len(row["steps"])
        hits = {RANDOM: 1 / length} | {name: float(guess == step) for name, guess in guesses.items()}
        for name, hit in hits.items():
            results[name].append((position_of(step, length), hit))
    tasks = [row["question"] for row, _ in guessed]
    return {
        name: Balanced.of(own, design_effect(tasks, [hit for _, hit in own])) for name, own in results.items()
    }
