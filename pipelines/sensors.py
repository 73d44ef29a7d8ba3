"""Sensors that follow the recipe and the output folder."""

import json
import time
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import dagster as dg

from misstep.assets import staleness
from misstep.assets.grid import Grid
from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.pipelines import partition_selection
from misstep.pipelines.jobs import Jobs
from misstep.pipelines.resources import BuildResource
from misstep.records.ids import digest
from misstep.release.assemble import content_of
from misstep.storage.location import shown
from misstep.storage.migrate.choices import to_choose
from misstep.storage.migrate.folder import is_due

_RETRY_SECONDS = 3600
Answer = dg.RunRequest | dg.SkipReason
Tick = Callable[[dg.SensorEvaluationContext, Jobs, Build], Answer]


def sensors(jobs: Jobs, builds: BuildResource, may_spend: bool) -> list[dg.SensorDefinition]:
    return [
        _sensor(new_partitions, None, jobs, builds, running=True),
        _sensor(backfill_new_domains, jobs.label_batch, jobs, builds, running=may_spend),
        _sensor(release_when_built, jobs.cut_release, jobs, builds, running=True),
    ]


def new_partitions(context: dg.SensorEvaluationContext, jobs: Jobs, build: Build) -> Answer:
    """Adds the recipe's domains and batches as partitions, and marks the stale ones."""
    instance, names = context.instance, jobs.names
    Grid(instance, names, build.project).add(partition_selection.known(build.project, build.store))
    # Only changes are reported. The cursor holds each stage's marked partitions.
    marked = json.loads(context.cursor or "{}")
    stale = staleness.stale_partitions(instance, names, build.store)
    for stage, now in stale.items():
        before = {Partition(*each) for each in marked.get(stage, ())}
        for event in staleness.changes(names.key(stage), before, now):
            instance.report_runless_asset_event(event)
    context.update_cursor(json.dumps({stage: sorted(map(astuple, now)) for stage, now in stale.items()}))
    return dg.SkipReason("The partitions match the recipe.")


def backfill_new_domains(context: dg.SensorEvaluationContext, jobs: Jobs, build: Build) -> Answer:
    """Builds a domain that was added to a recipe whose other domains have been built."""
    partitions = partition_selection.of_new_domains(build.project, build.store)
    if not partitions:
        return dg.SkipReason("No domain is new.")
    return jobs.label_request(context.instance, build.project, partitions, digest([*map(str, partitions)]))


def release_when_built(context: dg.SensorEvaluationContext, jobs: Jobs, build: Build) -> Answer:
    """Cuts and publishes a release once runs have landed new labels. Retries hourly if that fails."""
    stale = build.store.out_of_date()
    if stale:
        return dg.SkipReason(f"{stale[0]} has no labels from today's recipe.")
    if not build.store.labelled() or not partition_selection.delivery_due(build):
        return dg.SkipReason("There is nothing new to release.")
    return dg.RunRequest(f"{content_of(build)}-{int(time.time() // _RETRY_SECONDS)}")


def _sensor(tick: Tick, job: Any, jobs: Jobs, builds: BuildResource, running: bool) -> dg.SensorDefinition:
    @dg.sensor(
        name=jobs.names.of(tick.__name__),
        job=job,
        description=tick.__doc__,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
    )
    def evaluate(context: dg.SensorEvaluationContext) -> Answer:
        if job and jobs.is_busy(context.instance):
            return dg.SkipReason("A run is still going.")
        with builds.reading() as build:
            if not is_due(build.store):
                return tick(context, jobs, build)
            # Until then an old folder's partitions would all look stale.
            out = shown(build.out)
            due = f"An earlier Misstep built {out}. The next build migrates it, with no model call."
            return dg.SkipReason(to_choose(build.store) or due)

    return evaluate
