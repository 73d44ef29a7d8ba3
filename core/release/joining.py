"""Joins the files of neighbouring batches, so that a year of daily batches is a few dozen files a config."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from misstep.labelling.project import Partition

FAN_IN = 8
JOINED_BYTES = 128 * 2**20
"""The most that the label tables of joined partitions may take."""


@dataclass(frozen=True, slots=True)
class Block:
    """One partition, or 8, 64, 512... neighbours. A new batch changes only the block that it completes."""

    domain: str
    first: int
    size: int = 1

    @property
    def parts(self) -> list["Block"]:
        if self.size == 1:
            return []
        step = self.size // FAN_IN
        return [Block(self.domain, self.first + n * step, step) for n in range(FAN_IN)]

    @property
    def partitions(self) -> list[Partition]:
        return [Partition(self.domain, self.first + n) for n in range(self.size)]

    @property
    def batch_key(self) -> str:
        """Sorts in the order of the batches."""
        if self.size == 1:
            return f"{self.first:05d}"
        return f"{self.first:05d}_{self.first + self.size - 1:05d}"

    def __str__(self) -> str:
        return f"{self.domain}/{self.batch_key}"


def blocks_of(sizes: Mapping[Partition, int]) -> Iterator[Block]:
    """The largest blocks that cover these partitions, given the bytes of each."""
    covered: set[Partition] = set()
    for partition in sizes:
        if partition in covered:
            continue
        block = Block(partition.domain, partition.batch)
        while partition.batch % (block.size * FAN_IN) == 0:
            larger = Block(partition.domain, partition.batch, block.size * FAN_IN)
            if sum(sizes.get(each, math.inf) for each in larger.partitions) > JOINED_BYTES:
                break
            block = larger
        covered.update(block.partitions)
        yield block
