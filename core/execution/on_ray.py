"""The executor of builds and of clusters: workers and engines are Ray actors."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from typing import Any

from misstep.execution.cluster import connected, user_modules
from misstep.execution.engines import Engines, Started
from misstep.execution.executor import Job, ReadBlobs, Variant, read_blobs, remaining_budget
from misstep.execution.progress import Progress
from misstep.execution.sharing import Allowance, Share, deal
from misstep.execution.worker import Report, Setup
from misstep.execution.worker_handle import WorkerHandle
from misstep.models.caller import Budget
from misstep.storage.journal import Journal

MAX_WORKERS = 16


@dataclass
class _Crew:
    """The engines and workers of one variant."""

    variant: Variant
    engines: Engines
    workers: list[WorkerHandle] = field(default_factory=list)


class OnRay:
    """All variants must lie in one folder."""

    def __init__(
        self, variants: Sequence[Variant], progress: Progress, snapshots: ReadBlobs | None = None
    ) -> None:
        """`snapshots` reads a release's blobs, from which a job may restore environments."""
        self._recipe, self._folder = variants[0].recipe, variants[0].folder
        self._progress, self._snapshots = progress, snapshots
        self.slots = sum(variants[0].limits.values())
        started: Started = {}
        self._crews = [
            _Crew(each, Engines(each.recipe, each.folder, progress.say, progress.adaptations.update, started))
            for each in variants
        ]
        self._held = ExitStack()
        self._up = asyncio.Event()

    def check(self) -> None:
        for crew in self._crews:
            crew.engines.check()

    async def start(self, journal: Journal) -> None:
        address = self._recipe.ray.address
        modules = user_modules(self._folder) if address else []
        self._ray = ray = self._held.enter_context(connected(address, modules))
        self._left = remaining_budget(self._recipe, journal)
        blobs = partial(read_blobs, journal, self._snapshots)
        for crew in self._crews:
            places = _places(ray, self._size(crew.variant))
            for number, place in enumerate(places):
                share = Share.even(crew.variant.limits, number, len(places))
                crew.workers.append(
                    WorkerHandle(ray, place, share, journal, blobs, partial(self._heard, crew))
                )
        ray.put(None)  # The first object that Ray serialises makes it import more.

    async def serve(self) -> None:
        for crew in self._crews:
            await crew.engines.start(self._ray)
        self._up.set()
        self._progress.began = time.monotonic()
        serving = [
            worker.serve(partial(self._setup, crew, worker.share))
            for crew in self._crews
            for worker in crew.workers
        ]
        await asyncio.gather(*serving)

    async def run(self, job: Job) -> Any:
        await self._up.wait()
        crew = self._crews[job.variant]
        workers = crew.workers
        if crew.variant.recipe.domains[job.domain].max_parallel:
            # Episodes that share outside state must all pass one worker's gate.
            workers = workers[:1]
        return await min(workers, key=lambda worker: (not worker.up, worker.jobs)).run(job)

    async def finish(self) -> None:
        self._up.clear()
        await asyncio.gather(*(worker.close() for worker in self._workers), return_exceptions=True)

    async def close(self) -> None:
        for crew in self._crews:
            await crew.engines.stop()
        self._held.close()

    @property
    def _workers(self) -> list[WorkerHandle]:
        return [worker for crew in self._crews for worker in crew.workers]

    def _size(self, variant: Variant) -> int:
        """One worker for two cores and at least one a node, but never more than a model has slots."""
        nodes = sum(node["Alive"] for node in self._ray.nodes())
        by_cores = min(int(self._ray.cluster_resources().get("CPU", 1)) // 2, MAX_WORKERS)
        return min(self._recipe.ray.workers or max(by_cores, nodes, 1), *variant.limits.values())

    def _heard(self, crew: _Crew, sender: WorkerHandle, report: Report) -> None:
        """Slots and news of spending move only after a report, so a limit costs no message for each call."""
        self._progress.note(report.batch)
        sender.share.note(report.load)
        others = [worker.share.unannounced for worker in self._workers if worker is not sender]
        for (model, _), usage in report.batch.spending.items():
            for budget in (self._left, *others):
                budget.charge(crew.variant.recipe.models[model], usage)
        dealt = deal(crew.variant.limits, [worker.share for worker in crew.workers])
        has_budget = bool(self._recipe.budget.tokens or self._recipe.budget.money)
        for worker, slots in zip(crew.workers, dealt, strict=True):
            if worker.up and (allowance := worker.share.allowance(slots, has_budget)):
                worker.allow(allowance)

    def _setup(self, crew: _Crew, share: Share) -> Setup:
        share.unannounced = Budget(0, 0)
        allowance = Allowance(share.number, share.slots)
        return Setup(crew.variant, crew.engines.access, allowance, replace(self._left), not self._snapshots)


def _places(ray: Any, count: int) -> list[str]:
    """Workers take the nodes in turn. SPREAD may put them all on one."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node["Resources"].get("CPU")] or nodes
    return [node["NodeID"] for node in islice(cycle(nodes), count)]
