"""What schedules and sensors share: a view of the folder, and requests for runs."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from misstep.assets.partitions import dimension_keys, key_of
from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.pipelines.instance import unfinished_runs
from misstep.pipelines.jobs import ASSETS, cut_release, label_batch
from misstep.pipelines.projects import load_project
from misstep.storage.migrate.choices import to_choose
from misstep.storage.migrate.folder import is_due


def read_only_build(recipe: Path, out: Path) -> Build:
    """A build that only reads the folder, and holds no lock."""
    return Build(load_project(recipe, out), out)


def waiting_for_migration(build: Build) -> dg.SkipReason | None:
    """Until then an old folder's partitions would all look stale."""
    if not is_due(build.store):
        return None
    waiting = f"An earlier Misstep built {build.out}. The next build migrates it, with no model call."
    return dg.SkipReason(to_choose(build.store) or waiting)


def is_busy(instance: dg.DagsterInstance) -> bool:
    """Whether a run of ours is queued or going. A deployment may hold other people's runs too."""
    keys = {asset.key for asset in ASSETS}
    return any(
        run.job_name in (label_batch.name, cut_release.name) or keys & set(run.asset_selection or ())
        for run in unfinished_runs(instance)
    )


def register(instance: dg.DagsterInstance, partitions: Sequence[Partition]) -> None:
    for dimension, keys in dimension_keys(partitions).items():
        instance.add_dynamic_partitions(dimension, keys)


def label_requests(instance: dg.DagsterInstance, partitions: Sequence[Partition]) -> list[dg.RunRequest]:
    """Dagster starts one run for a key: in each tick of a schedule, and in all the ticks of a sensor."""
    register(instance, partitions)
    return [dg.RunRequest(str(each), partition_key=key_of(each)) for each in partitions]
