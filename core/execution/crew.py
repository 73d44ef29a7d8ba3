"""The workers of one variant: how many there are, which one runs a job, and what each may use.

Jobs that were running at two deaths of a worker are run again in halves, by themselves, until the one at
fault is found.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from misstep.execution.executor import Job, JobKilled, Variant
from misstep.execution.isolation import Group
from misstep.execution.progress import Progress
from misstep.execution.sharing import Share, deal
from misstep.execution.sizing import Sizing
from misstep.execution.worker import Report, Setup
from misstep.execution.worker_handle import WorkerHandle
from misstep.execution.worker_process import Driver, Ended

SUSPECT, GUILTY = 2, 3
"""Deaths during a job, after which it is run apart, and after which it is set aside if it ran alone."""
REVIEW_EVERY = 1.0
SURPLUS_FOR = 30.0
"""How long there must have been too many workers, before an idle one gives its core back."""


class Crew:
    def __init__(
        self,
        driver: Driver,
        variant: Variant,
        progress: Progress,
        setup: Callable[[], Setup],
        spent: Callable[[Share, Report], None],
    ) -> None:
        """`spent` is told of each report, with its sender's share."""
        self._driver, self._variant, self._progress = driver, variant, progress
        self.setup, self._spent = setup, spent
        self._limits, recipe = variant.limits, variant.recipe
        self._has_budget = bool(recipe.budget.tokens or recipe.budget.money)
        self._sizing = Sizing.of(variant, int(driver.ray.cluster_resources().get("CPU", 0)))
        self._workers: list[WorkerHandle] = []
        self._nodes = self._nodes_with_cores()
        self._jobs = self._calls = 0
        self._change, self._closed = asyncio.Event(), False

    @property
    def shares(self) -> list[Share]:
        return [worker.process.share for worker in self._workers]

    async def serve(self) -> None:
        """Keeps the number of workers right. Raises whatever must stop the build."""
        needed_all = time.monotonic()
        while not self._closed:
            self._nodes = self._nodes_with_cores()
            self._calls = sum(sum(share.wanted.values()) for share in self.shares)
            self._grow()
            if len(self._workers) <= self._wanted():
                needed_all = time.monotonic()
            elif time.monotonic() > needed_all + SURPLUS_FOR:
                await self._dismiss_one()
            self.changed()
            serving = [worker.serving for worker in self._workers]
            done, _ = await asyncio.wait(serving, timeout=REVIEW_EVERY, return_when=asyncio.FIRST_COMPLETED)
            if not self._closed:
                await asyncio.gather(*done)

    async def run(self, job: Job) -> Any:
        self._jobs += 1
        try:
            self._grow()
            result = await self._until_it_ends(job)
        finally:
            self._jobs -= 1
        if isinstance(result, Exception):
            raise result
        return result

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(worker.close() for worker in self._workers), return_exceptions=True)

    def heard(self, sender: WorkerHandle, report: Report) -> None:
        """Slots and news of spending move only after a report, so a limit costs no message for each call."""
        self._progress.note(report.batch)
        self._spent(sender.process.share, report)
        self._deal()

    def changed(self) -> None:
        self._deal()
        self._change.set()
        self._change.clear()

    def free_node(self) -> str | None:
        """One that has none of these workers. By itself, Ray may put them all on one."""
        taken = {worker.node for worker in self._workers}
        return next((node for node in self._nodes if node not in taken), None)

    async def _until_it_ends(self, job: Job) -> Any:
        group: Group = ()
        deaths = 0
        worker = await self._choose(job)
        while True:
            result, alone = await self._attempt(job, worker, group)
            if not isinstance(result, Ended):
                worker.deaths_in_a_row = 0
                return result
            if result.death:
                deaths += 1
                if alone and deaths >= GUILTY:
                    worker.count_death(f"It {result.death}.")
                    ran = f"the {job.stage} of task {job.task.id}"
                    raise JobKilled(f"its worker {result.death}, also when it ran {ran} alone")
                if deaths >= SUSPECT:
                    group = worker.turns.halved(group)
            # A job stays with its worker if it can, so that a bad one does not kill the others.
            if not worker.expected:
                worker = await self._choose(job)

    async def _choose(self, job: Job) -> WorkerHandle:
        # Episodes that share outside state must all pass one worker's gate.
        only_first = self._variant.recipe.domains[job.domain].max_parallel
        while not self._closed:
            workers = self._workers[:1] if only_first else self._workers
            expected = [worker for worker in workers if worker.expected]
            if expected:
                return min(expected, key=lambda worker: worker.jobs)
            await self._change.wait()
        # The pool is about to cancel this job. An event takes quadratic time to lose many waiters.
        return await asyncio.Future[WorkerHandle]()

    async def _attempt(self, job: Job, worker: WorkerHandle, group: Group) -> tuple[Any, bool]:
        """The result, and whether the job was run by itself."""
        worker.jobs += 1
        try:
            async with worker.turns.of(group):
                alone = bool(group) and worker.turns.company == 1
                while not worker.open:
                    if not worker.expected:
                        return Ended(""), alone
                    await self._change.wait()
                return await worker.process.submit(job), alone
        finally:
            worker.jobs -= 1

    def _wanted(self) -> int:
        return self._sizing.wanted(self._jobs, self._calls, len(self._nodes))

    def _grow(self) -> None:
        while len(self._workers) < self._wanted() and not self._closed:
            # A private Ray has a core for each worker, unless its container is allowed less than one.
            may_lack_cores = bool(self._variant.recipe.ray.address or not self._nodes)
            essential = may_lack_cores and not self._workers
            self._workers.append(WorkerHandle(self._driver, self, self._progress.say, essential))

    async def _dismiss_one(self) -> None:
        idle = [worker for worker in self._workers[1:] if not worker.jobs]
        if idle:
            worker = min(idle, key=lambda each: each.process.up)
            await worker.close()
            self._workers.remove(worker)

    def _deal(self) -> None:
        processes = [worker.process for worker in self._workers if worker.process.up]
        if not processes:
            return
        dealt = deal(self._limits, [process.share for process in processes])
        for process, slots in zip(processes, dealt, strict=True):
            allowance = process.share.allowance(slots, self._has_budget)
            if allowance:
                process.allow(allowance)

    def _nodes_with_cores(self) -> list[str]:
        nodes = self._driver.ray.nodes()
        return [node["NodeID"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")]
