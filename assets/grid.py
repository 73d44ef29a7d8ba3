"""Dagster's grid of partitions, in which every domain has a cell for every batch."""

from collections.abc import Iterator, Sequence

import dagster as dg

from misstep.assets.names import Names, key_of, partition_of
from misstep.labelling.project import Partition, Project
from misstep.storage.partitions import NEEDS

RANGE_START = "dagster/asset_partition_range_start"
RANGE_END = "dagster/asset_partition_range_end"


def has_tasks(project: Project, partition: Partition) -> bool:
    return partition.domain in project.tasks and partition.batch < project.batches(partition.domain)


def empty_cell(names: Names, partition: Partition, stage: str) -> dg.AssetMaterialization:
    """Dagster would show a batch that a domain does not have as missing."""
    return dg.AssetMaterialization(
        names.key(stage),
        "The domain has no tasks in this batch.",
        {"dagster/partition_row_count": 0},
        key_of(partition),
    )


class Grid:
    def __init__(self, instance: dg.DagsterInstance, names: Names, project: Project) -> None:
        self._instance, self._names, self._project = instance, names, project

    def add(self, partitions: Sequence[Partition]) -> None:
        """Makes these partitions exist, and fills the empty cells that come with them."""
        domains = list(dict.fromkeys(each.domain for each in partitions))
        self._instance.add_dynamic_partitions(self._names.of("domain"), domains)
        batches = sorted({each.batch_key for each in partitions})
        self._instance.add_dynamic_partitions(self._names.of("batch"), batches)
        cells = _cells(self._keys("domain"), self._keys("batch"))
        empty = {each for each in cells if not has_tasks(self._project, each)}
        if not empty:
            return
        for partition in sorted(empty - self.shown_as_built()):
            for stage in NEEDS:
                self._instance.report_runless_asset_event(empty_cell(self._names, partition, stage))

    def shown_as_built(self) -> set[Partition]:
        return set(map(partition_of, self._instance.get_materialized_partitions(self._names.key("labels"))))

    def range_of(self, partitions: Sequence[Partition]) -> tuple[Partition, Partition]:
        """The corners of the range that a run of these partitions declares.

        A range is a rectangle. If that would take in other tasks, the run declares only its first partition.
        """
        domains = _span(self._keys("domain"), {each.domain for each in partitions})
        batches = _span(self._keys("batch"), {each.batch_key for each in partitions})
        cells = list(_cells(domains, batches))
        if any(has_tasks(self._project, each) for each in set(cells) - set(partitions)):
            return partitions[0], partitions[0]
        return cells[0], cells[-1]

    def _keys(self, dimension: str) -> Sequence[str]:
        return self._instance.get_dynamic_partitions(self._names.of(dimension))


def _cells(domains: Sequence[str], batches: Sequence[str]) -> Iterator[Partition]:
    return (Partition(domain, int(batch)) for domain in domains for batch in batches)


def _span(keys: Sequence[str], wanted: set[str]) -> Sequence[str]:
    places = [place for place, key in enumerate(keys) if key in wanted]
    return keys[places[0] : places[-1] + 1]
