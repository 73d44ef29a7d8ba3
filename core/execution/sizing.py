"""How many workers a variant wants."""

import math
from dataclasses import dataclass
from typing import Self

from misstep.execution.executor import Variant

MAX_WORKERS = 64
SLOTS_PER_WORKER = 256
"""At half a second a call, this many take half of a core."""
SLOTS_PER_WORKER_WITH_PROGRAMS = 8
"""Users' code and environments may take any amount of CPU."""


@dataclass(frozen=True, slots=True)
class Sizing:
    least: int
    most: int
    slots: int
    slots_per_worker: int

    @classmethod
    def of(cls, variant: Variant, cores: int) -> Self:
        """`cores` are those that Ray has now. There are never more workers than a model has slots."""
        recipe, limits = variant.recipe, variant.limits.values()
        least, most = 1, MAX_WORKERS
        if recipe.ray.workers:
            least = most = recipe.ray.workers
        elif not recipe.ray.address:
            # A private Ray never grows. Half of its cores are left to the driver, engines and programs.
            most = min(max(cores // 2, 1), MAX_WORKERS)
        most = min([most, *limits])
        each = SLOTS_PER_WORKER
        if any(spec.own_code or spec.command or spec.environment for spec in recipe.domains.values()):
            each = SLOTS_PER_WORKER_WITH_PROGRAMS
        return cls(min(least, most), most, sum(limits), each)

    def wanted(self, jobs: int, calls: int, nodes: int) -> int:
        """For this many jobs, which have this many calls to make. Each node gets one, if there is work."""
        filled = min(max(jobs, calls), self.slots)
        by_work = max(math.ceil(filled / self.slots_per_worker), nodes)
        return max(min(by_work, jobs, self.most), self.least)
