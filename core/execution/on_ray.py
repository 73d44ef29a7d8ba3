"""The executor of builds and of clusters: workers and engines are Ray actors."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from misstep.execution.cluster import connected, user_modules
from misstep.execution.crew import Crew
from misstep.execution.engines import Engines, Started
from misstep.execution.executor import Job, ReadBlobs, Variant, read_blobs, remaining_budget
from misstep.execution.progress import Progress
from misstep.execution.sharing import Share
from misstep.execution.worker import Report, Setup
from misstep.execution.worker_process import Driver
from misstep.storage.journal import Journal

_READ_SPENDING_EVERY = 1.0


class OnRay:
    """All variants must lie in one folder."""

    def __init__(
        self, variants: Sequence[Variant], progress: Progress, snapshots: ReadBlobs | None = None
    ) -> None:
        """`snapshots` reads a release's blobs, from which a job may restore environments."""
        self._variants, self._recipe = variants, variants[0].recipe
        self._progress, self._snapshots = progress, snapshots
        self.slots = sum(variants[0].limits.values())
        started: Started = {}
        self._engines = [
            Engines(each.recipe, each.folder, progress.say, progress.adaptations.update, started)
            for each in variants
        ]
        self._crews: list[Crew] = []
        self._held = ExitStack()
        self._up = asyncio.Event()

    def check(self) -> None:
        for engines in self._engines:
            engines.check()

    async def start(self, journal: Journal) -> None:
        modules = user_modules(self._variants[0].folder) if self._recipe.ray.address else []
        self._ray = ray = self._held.enter_context(connected(self._recipe.ray, modules, self._variables()))
        self._journal, self._left = journal, remaining_budget(self._recipe, journal)
        driver = Driver(ray, journal, partial(read_blobs, journal, self._snapshots))
        for variant, engines in zip(self._variants, self._engines, strict=True):
            setup, spent = partial(self._setup, variant, engines), partial(self._spent, variant)
            self._crews.append(Crew(driver, variant, self._progress, setup, spent))
        ray.put(None)  # The first object that Ray serialises makes it import more.

    async def serve(self) -> None:
        for engines in self._engines:
            await engines.start(self._ray)
        self._up.set()
        self._progress.began = time.monotonic()
        keeping = [engines.keep_running() for engines in self._engines]
        await asyncio.gather(self._count_other_runs(), *keeping, *(crew.serve() for crew in self._crews))

    async def run(self, job: Job) -> Any:
        await self._up.wait()
        return await self._crews[job.variant].run(job)

    async def finish(self) -> None:
        self._up.clear()
        await asyncio.gather(*(crew.close() for crew in self._crews))

    async def close(self) -> None:
        for engines in self._engines:
            await engines.stop()
        self._held.close()

    async def _count_other_runs(self) -> None:
        """Runs that share the output folder share its budget. The journal has what they all spend.

        Several variants have a journal of their own, which does not say whose prices a call had.
        """
        while len(self._variants) == 1:
            await asyncio.sleep(_READ_SPENDING_EVERY)
            left = remaining_budget(self._recipe, self._journal)
            for crew in self._crews:
                for share in crew.shares:
                    share.note_spending(self._left, left)
            self._left = left

    def _variables(self) -> dict[str, str]:
        """Ray's uvloop saves CPU, but users' code may need asyncio's own loop, as stdio MCP clients do."""
        own_code = any(spec.own_code for each in self._variants for spec in each.recipe.domains.values())
        return {"RAY_USE_UVLOOP": str(int(not own_code))}

    def _setup(self, variant: Variant, engines: Engines) -> Setup:
        return Setup(variant, engines.access, replace(self._left), not self._snapshots)

    def _spent(self, variant: Variant, sender: Share, report: Report) -> None:
        others = [share.unannounced for crew in self._crews for share in crew.shares if share is not sender]
        for (model, _), usage in report.batch.spending.items():
            for budget in (self._left, *others):
                budget.charge(variant.recipe.models[model], usage)
