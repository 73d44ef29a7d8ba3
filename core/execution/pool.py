"""Ray, the engines and the workers of one build, driven from a thread of their own."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeVar

from misstep.execution.cluster import connected, user_modules
from misstep.execution.engines import Engines
from misstep.execution.progress import Progress
from misstep.execution.sharing import Allowance, Share, deal
from misstep.execution.worker import Job, Report, Setup
from misstep.execution.worker_handle import JobKilled, ReadBlobs, WorkerHandle
from misstep.models.caller import Budget
from misstep.models.slots import Slots
from misstep.recipe.recipe import Recipe
from misstep.sandbox.scratch import remove_abandoned
from misstep.storage.journal import Journal, Watch

T = TypeVar("T")
JOBS_PER_SLOT = 3
MAX_WORKERS = 16


@dataclass
class _Variant:
    """One recipe, and what runs its jobs."""

    recipe: Recipe
    folder: Path
    engines: Engines
    workers: list[WorkerHandle] = field(default_factory=list)

    @property
    def limits(self) -> dict[str, int]:
        return {name: self.recipe.models[name].concurrency for name in self.recipe.used_models}


class Pool:
    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        journal: Path,
        progress: Progress,
        snapshots: ReadBlobs | None = None,
        second: tuple[Recipe, Path] | None = None,
        watch: Watch = lambda values: None,
    ) -> None:
        """`snapshots` reads a release's blobs, from which a job may restore environments.

        `second` is another recipe and its folder, for jobs of variant 1. It gets workers of its own, and
        shares the budget. Each variant may fill a model's limit, so their jobs are to take turns.
        """
        self._snapshots, self._watch = snapshots, watch
        self._recipe, self._folder, self._journal_path, self._progress = recipe, folder, journal, progress
        first = Engines(recipe, folder, progress.say, progress.adaptations.update)
        self._variants = [_Variant(recipe, folder, first)]
        if second:
            self._variants.append(_Variant(*second, Engines(*second, progress.say, beside=first)))
        self.slots = sum(self._variants[0].limits.values())
        self._jobs_at_once = Slots(JOBS_PER_SLOT * self.slots)
        self.tasks_at_once = Slots(max(JOBS_PER_SLOT * self.slots, 1))
        self._left = Budget()
        self._held = ExitStack()
        self._loop = asyncio.new_event_loop()
        self._needed, self._up, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._connected = threading.Event()
        self._failure: Future[None] = Future()
        self._thread = threading.Thread(target=self._run_loop, name="misstep-pool", daemon=True)

    @cached_property
    def journal(self) -> Journal:
        """For the pool's own thread."""
        return self._held.enter_context(closing(Journal(self._journal_path, watch=self._watch)))

    def start(self) -> None:
        """Checks the models, and returns. Ray comes up with the first job."""
        for variant in self._variants:
            variant.engines.check()
        self._thread.start()

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait_for_ray(self, work: Collection[Future[Any]]) -> None:
        """Returns when Ray is up, or when this work has ended without it.

        Ray imports libraries that Dagster and Great Expectations import too. If two threads do that at once,
        one can be handed a half-made module.
        """
        while not (self._connected.wait(0.05) or self._failure.done() or all(each.done() for each in work)):
            pass

    def wait(self, future: Future[T]) -> T:
        """The result, unless the pool fails first. Wakes often, so that Ctrl-C gets through."""
        while True:
            with suppress(TimeoutError):
                return future.result(0.1)
            if self._failure.done():
                self._failure.result()

    async def run(self, job: Job, if_killed: Callable[[str], Any] | None = None) -> Any:
        """`if_killed` makes the result of a job that kills its worker. Without it, that stops all work."""
        self._needed.set()
        await self._up.wait()
        await self._jobs_at_once.acquire(job.priority)
        try:
            # Episodes that share outside state must all pass one worker's gate.
            variant = self._variants[job.variant]
            workers = variant.workers[: 1 if variant.recipe.domains[job.domain].max_parallel else None]
            return await min(workers, key=lambda worker: (not worker.up, worker.jobs)).run(job)
        except Exception as error:
            if if_killed and isinstance(error, JobKilled):
                return if_killed(str(error))
            self.fail(error)
            raise
        finally:
            self._jobs_at_once.release()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)
        self._closing.set()

    def _run_loop(self) -> None:
        # What is still in flight at the end is abandoned on purpose; asyncio need not report it.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._loop.run_until_complete(self._serve_until_closed())

    async def _serve_until_closed(self) -> None:
        serving = asyncio.create_task(self._serve())
        await self._closing.wait()
        self._up.clear()
        workers = [worker for variant in self._variants for worker in variant.workers]
        await asyncio.gather(*(worker.close() for worker in workers), return_exceptions=True)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.wait([serving])
        for variant in self._variants:
            await variant.engines.stop()
        self._held.close()
        remove_abandoned()

    async def _serve(self) -> None:
        await self._needed.wait()
        try:
            journal = self.journal
            address = self._recipe.ray.address
            ray = self._held.enter_context(connected(address, user_modules(self._folder) if address else []))
            for variant in self._variants:
                places, heard = _places(ray, self._size(ray, variant)), partial(self._heard, variant)
                variant.workers = [
                    WorkerHandle(
                        ray, place, Share.even(variant.limits, n, len(places)), journal, self._blobs, heard
                    )
                    for n, place in enumerate(places)
                ]
            ray.put(None)  # The first object that Ray serialises makes it import more.
            self._connected.set()
            for variant in self._variants:
                await variant.engines.start(ray)
            self._up.set()
            self._progress.began = time.monotonic()
            self._left = remaining_budget(self._recipe, journal)
            await asyncio.gather(
                *(
                    worker.serve(partial(self._setup, variant, worker.share))
                    for variant in self._variants
                    for worker in variant.workers
                )
            )
        except Exception as error:
            self.fail(error)

    def _blobs(self, names: list[str]) -> dict[str, bytes | None]:
        found = self.journal.blobs(names)
        if self._snapshots:
            found |= self._snapshots([name for name in names if found[name] is None])
        return found

    def _size(self, ray: Any, variant: _Variant) -> int:
        """One worker for two cores and at least one a node, but never more than a model has slots."""
        nodes = sum(node["Alive"] for node in ray.nodes())
        by_cores = min(int(ray.cluster_resources().get("CPU", 1)) // 2, MAX_WORKERS)
        return min(self._recipe.ray.workers or max(by_cores, nodes, 1), *variant.limits.values())

    def _heard(self, variant: _Variant, sender: WorkerHandle, report: Report) -> None:
        """A limit costs no message for each call: slots and news of spending move only after a report."""
        self._progress.note(report.batch)
        sender.share.note(report.load)
        others = [worker.share for each in self._variants for worker in each.workers if worker is not sender]
        for (model, _), usage in report.batch.spending.items():
            for budget in (self._left, *(share.unannounced for share in others)):
                budget.charge(variant.recipe.models[model], usage)
        dealt = deal(variant.limits, [worker.share for worker in variant.workers])
        has_budget = bool(self._recipe.budget.tokens or self._recipe.budget.money)
        for worker, slots in zip(variant.workers, dealt, strict=True):
            if worker.up and (allowance := worker.share.allowance(slots, has_budget)):
                worker.allow(allowance)

    def _setup(self, variant: _Variant, share: Share) -> Setup:
        share.unannounced = Budget(0, 0)
        return Setup(
            variant.recipe,
            variant.folder,
            variant.engines.access,
            Allowance(share.number, share.slots),
            replace(self._left),
            trusted=not self._snapshots,
            keep_to_folder=any(other.folder != variant.folder for other in self._variants),
        )


def _places(ray: Any, count: int) -> list[str]:
    """Workers take the nodes in turn. SPREAD may put them all on one."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node["Resources"].get("CPU")] or nodes
    return [node["NodeID"] for node in islice(cycle(nodes), count)]


def remaining_budget(recipe: Recipe, journal: Journal) -> Budget:
    left = Budget(recipe.budget.tokens or math.inf, recipe.budget.money or math.inf)
    for (model, _), usage in journal.spending().items():
        left.charge(recipe.models.get(model), usage)
    return left
