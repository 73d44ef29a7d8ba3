"""The prefixes that end in a proven mistake. Runs share prefixes, so a proof in one run holds in others."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from misstep.records.ids import digest

Run = Mapping[str, Any]


def prefix_hashes(run: Run) -> list[str]:
    """For each step, a hash of the question and the steps up to and including that one."""
    hashes, text = [], digest(run["question"])
    for step in run["steps"]:
        text = digest(text, step["agent"], step["content"])
        hashes.append(text)
    return hashes


def mistaken_prefixes(runs: Iterable[Run]) -> set[str]:
    """Each run comes with its `mistakes`."""
    found = set()
    for run in runs:
        if run["mistakes"]:
            hashes = prefix_hashes(run)
            found |= {hashes[mistake["step"]] for mistake in run["mistakes"]}
    return found


def first_mistake(hashes: list[str], mistaken: Collection[str]) -> int:
    """The number of steps, if none is a proven mistake."""
    return next((step for step, text in enumerate(hashes) if text in mistaken), len(hashes))
