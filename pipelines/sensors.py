"""Sensors that follow the recipe and the output folder."""

import json
import time
from dataclasses import astuple
from pathlib import Path

import dagster as dg

from misstep.assets import staleness
from misstep.labelling.project import Partition
from misstep.pipelines import partition_selection
from misstep.pipelines.jobs import cut_release, label_batch
from misstep.pipelines.requests import (
    is_busy,
    label_requests,
    read_only_build,
    register,
    waiting_for_migration,
)
from misstep.release.assemble import content_of
from misstep.storage.partitions import Store

_RETRY_SECONDS = 3600


def sensors(recipe: Path, out: Path) -> list[dg.SensorDefinition]:
    def new_partitions(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Adds the recipe's domains and batches as partitions, and marks the stale ones."""
        build = read_only_build(recipe, out)
        register(context.instance, partition_selection.known(build.project, build.store))
        if waiting := waiting_for_migration(build):
            return waiting
        _mark_stale(context, build.store)
        return dg.SkipReason("The partitions match the recipe.")

    def backfill_new_domains(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Builds a domain that was added to a recipe whose other domains have been built."""
        if is_busy(context.instance):
            return dg.SkipReason("A run is still going.")
        build = read_only_build(recipe, out)
        if waiting := waiting_for_migration(build):
            return waiting
        partitions = partition_selection.of_new_domains(build.project, build.store)
        return label_requests(context.instance, partitions) or dg.SkipReason("No domain is new.")

    def release_when_built(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Cuts and publishes a release once runs have landed new labels. Retries hourly if that fails."""
        if is_busy(context.instance):
            return dg.SkipReason("A run is still going.")
        build = read_only_build(recipe, out)
        if waiting := waiting_for_migration(build):
            return waiting
        if stale := build.store.out_of_date():
            return dg.SkipReason(f"{stale[0]} has no labels from today's recipe.")
        if not build.store.labelled() or not partition_selection.delivery_due(build):
            return dg.SkipReason("There is nothing new to release.")
        return dg.RunRequest(f"{content_of(build)}-{int(time.time() // _RETRY_SECONDS)}")

    jobs = {new_partitions: None, backfill_new_domains: label_batch, release_when_built: cut_release}
    return [
        dg.sensor(
            job=job,
            description=function.__doc__,
            minimum_interval_seconds=15,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )(function)
        for function, job in jobs.items()
    ]


def _mark_stale(context: dg.SensorEvaluationContext, store: Store) -> None:
    """Reports only what has changed. The cursor holds each stage's marked partitions."""
    marked, stale = json.loads(context.cursor or "{}"), staleness.stale_partitions(store)
    for stage, now in stale.items():
        for event in staleness.changes(stage, {Partition(*each) for each in marked.get(stage, ())}, now):
            context.instance.report_runless_asset_event(event)
    context.update_cursor(json.dumps({stage: sorted(map(astuple, now)) for stage, now in stale.items()}))
