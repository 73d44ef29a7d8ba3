"""One recipe's assets and jobs, and how a run of them is asked for."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from misstep.assets.grid import RANGE_END, RANGE_START, Grid
from misstep.assets.hub_dataset import hub_dataset
from misstep.assets.labelling import STEP, labelling
from misstep.assets.names import Names, key_of
from misstep.assets.release import release
from misstep.labelling.project import Partition, Project
from misstep.pipelines.instance import unfinished_runs


def console(level: str) -> dict[str, Any]:
    """The UI still shows every event. This keeps them out of the terminal."""
    return {"loggers": {"console": {"config": {"log_level": level}}}}


class Jobs:
    def __init__(self, names: Names) -> None:
        self.names = names
        labels, delivery = [labelling(names)], [release(names), hub_dataset(names)]
        self.assets = [*labels, *delivery]
        self.label_batch = self._job("label_batch", labels, "Takes batches from their tasks to their labels.")
        self.cut_release = self._job("cut_release", delivery, "Assembles, validates and publishes a release.")

    def label_request(
        self, instance: dg.DagsterInstance, project: Project, partitions: Sequence[Partition], key: str
    ) -> dg.RunRequest:
        """One run for all of these partitions. A schedule's tick, or a sensor, starts one run for a key."""
        grid = Grid(instance, self.names, project)
        grid.add(partitions)
        listed = {"config": {"partitions": [str(key_of(each)) for each in partitions]}}
        config = console("WARNING") | {"ops": {self.names.of(STEP): listed}}
        first, last = grid.range_of(partitions)
        if first == last:
            return dg.RunRequest(key, config, partition_key=key_of(first))
        return dg.RunRequest(key, config, {RANGE_START: key_of(first), RANGE_END: key_of(last)})

    def is_busy(self, instance: dg.DagsterInstance) -> bool:
        """Whether a run of ours is queued or going. A deployment may hold other people's runs too."""
        keys = {key for asset in self.assets for key in asset.keys}
        return any(
            run.job_name in (self.label_batch.name, self.cut_release.name)
            or keys & set(run.asset_selection or ())
            for run in unfinished_runs(instance)
        )

    def _job(self, name: str, assets: list[dg.AssetsDefinition], description: str) -> Any:
        """A process for each step would only import everything again."""
        return dg.define_asset_job(
            self.names.of(name), assets, console("WARNING"), description, executor_def=dg.in_process_executor
        )
