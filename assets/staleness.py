"""Marks what a changed recipe has made stale: a check on each asset, and an observation on each partition."""

from typing import Any

import dagster as dg

from misstep.assets.grid import Grid, has_tasks
from misstep.assets.names import Names, key_of
from misstep.labelling.project import Partition
from misstep.storage.partitions import NEEDS, Store

CHECK, DESCRIPTION = "up_to_date", "Every built partition is of today's recipe."
_NAMED = 20


def stale_partitions(instance: dg.DagsterInstance, names: Names, store: Store) -> dict[str, set[Partition]]:
    """By stage: the partitions that look built, and do not count. An empty cell that gets tasks is one."""
    shown = Grid(instance, names, store.project).shown_as_built()
    shown = {each for each in shown if has_tasks(store.project, each) and not store.was_built(each, "labels")}
    current = {partition: store.survey(partition) for partition in {*store.out_of_date(), *shown}}
    return {
        stage: {
            each
            for each, stages in current.items()
            if stage not in stages and (each in shown or store.was_built(each, stage))
        }
        for stage in NEEDS
    }


def changes(asset: dg.AssetKey, before: set[Partition], now: set[Partition]) -> list[Any]:
    observed = [
        dg.AssetObservation(asset, partition=key_of(each), metadata={"stale": each in now})
        for each in sorted(before ^ now)
    ]
    if not observed:
        return []
    return [*observed, verdict(asset, now)]


def verdict(asset: dg.AssetKey, stale: set[Partition]) -> dg.AssetCheckEvaluation:
    """The check names no partition: outside a run, Dagster stores only one result for each."""
    names = [str(each) for each in sorted(stale)[:_NAMED]]
    if len(stale) > _NAMED:
        names.append("...")
    description = f"Stale: {', '.join(names)}. The recipe, its code or its tasks have changed."
    return dg.AssetCheckEvaluation(
        asset,
        CHECK,
        passed=not stale,
        severity=dg.AssetCheckSeverity.WARN,
        description=description if stale else None,
        metadata={"stale_partitions": len(stale)},
    )
