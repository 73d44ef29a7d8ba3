"""Intervals for labels that are not independent, since one task's labels are often hit or missed together."""

from collections import defaultdict
from collections.abc import Sequence

from misstep.release.manifest import Share


def design_effect(tasks: Sequence[str], hits: Sequence[bool]) -> float:
    """How many labels tell as much as one independent label would."""
    rate = sum(hits) / len(hits)
    surplus = defaultdict[str, float](float)
    for task, hit in zip(tasks, hits, strict=True):
        surplus[task] += hit - rate
    independent = len(hits) * rate * (1 - rate)
    if not independent:
        return 1.0
    return max(sum(each**2 for each in surplus.values()) / independent, 1.0)


def share_of(tasks: Sequence[str], hits: Sequence[bool]) -> Share:
    """With Clopper-Pearson's interval at the effective number of labels (Korn and Graubard)."""
    size = max(round(len(hits) / design_effect(tasks, hits)), 1)
    effective = Share.of(round(size * sum(hits) / len(hits)), size)
    return Share(hits=sum(hits), total=len(hits), low=effective.low, high=effective.high)
