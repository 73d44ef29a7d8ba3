"""Marks what a changed recipe has made stale: a check on each asset, and an observation on each partition."""

from typing import Any

import dagster as dg

from misstep.assets.partitions import key_of
from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.storage.partitions import NEEDS, Store

CHECK = "up_to_date"
_NAMED = 20


def stale_partitions(store: Store) -> dict[str, set[Partition]]:
    """By stage: those that have been built, and that no longer count."""
    current = {partition: store.survey(partition) for partition in store.out_of_date()}
    return {
        stage: {each for each in current if stage not in current[each] and store.was_built(each, stage)}
        for stage in NEEDS
    }


def changes(stage: str, before: set[Partition], now: set[Partition]) -> list[Any]:
    """The check names no partition: outside a run, Dagster stores only one result for each."""
    observed = [
        dg.AssetObservation(stage, partition=key_of(each), metadata={"stale": each in now})
        for each in sorted(before ^ now)
    ]
    if not observed:
        return []
    return [*observed, dg.AssetCheckEvaluation(dg.AssetKey(stage), CHECK, **_verdict(now))]


def _verdict(stale: set[Partition]) -> dict[str, Any]:
    names = [str(each) for each in sorted(stale)[:_NAMED]]
    if len(stale) > _NAMED:
        names.append("...")
    description = f"Stale: {', '.join(names)}. The recipe, its code or its tasks have changed."
    return {
        "passed": not stale,
        "severity": dg.AssetCheckSeverity.WARN,
        "description": description if stale else None,
        "metadata": {"stale_partitions": len(stale)},
    }


def _check(stage: str) -> dg.AssetChecksDefinition:
    @dg.asset_check(asset=stage, name=CHECK, description="Every built partition is of today's recipe.")
    def check(build: dg.ResourceParam[Build]) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(**_verdict(stale_partitions(build.store)[stage]))

    return check


STALENESS_CHECKS = [_check(stage) for stage in NEEDS]
