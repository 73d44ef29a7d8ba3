"""What one recipe's assets, partitions and other definitions are called in Dagster."""

import re
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from misstep.labelling.project import Partition
from misstep.records.errors import InputError


@dataclass(frozen=True)
class Names:
    """A prefix keeps them apart from those of other recipes, and from the deployment's own."""

    prefix: str | None = None

    def __post_init__(self) -> None:
        if self.prefix is None:
            return
        if not (isinstance(self.prefix, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.prefix)):
            raise InputError(
                f"key_prefix: {self.prefix!r} must be a letter, followed by letters, digits or underscores."
            )

    def of(self, name: str) -> str:
        if self.prefix:
            return f"{self.prefix}_{name}"
        return name

    def key(self, asset: str) -> dg.AssetKey:
        if self.prefix:
            return dg.AssetKey([self.prefix, asset])
        return dg.AssetKey(asset)

    @property
    def resource(self) -> str:
        return self.of("build")

    @property
    def pool(self) -> str:
        return self.of("misstep")

    @cached_property
    def partitions(self) -> dg.MultiPartitionsDefinition:
        """Domain by batch. Both grow as the recipe and its tasks do."""
        return dg.MultiPartitionsDefinition(
            {name: dg.DynamicPartitionsDefinition(name=self.of(name)) for name in ("domain", "batch")}
        )


def key_of(partition: Partition) -> dg.MultiPartitionKey:
    return dg.MultiPartitionKey({"domain": partition.domain, "batch": partition.batch_key})


def partition_of(key: str) -> Partition:
    batch, domain = key.split("|")
    return Partition(domain, int(batch))
