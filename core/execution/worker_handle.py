"""The driver's handle on one worker: runs jobs on it, and journals the reports that it streams back.

Ray restarts a worker that dies. Jobs that were running at two deaths are then run again in halves, by
themselves, until the one at fault is found.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from misstep.execution.executor import Job, JobKilled, ReadBlobs
from misstep.execution.isolation import Group, Turns
from misstep.execution.player import CLOSE_WITHIN
from misstep.execution.sharing import Allowance, Share
from misstep.execution.worker import Report, Setup, Worker
from misstep.records.errors import MisstepError
from misstep.storage.journal import Journal

# Deaths with no job running, or jobs set aside, in a row. Past this, no one task is at fault.
MAX_DEATHS = 4
SUSPECT, GUILTY = 2, 3
"""Deaths during a job, after which it is run apart, and after which it is set aside if it ran alone."""
LEAST_SILENCE = 60.0
# Ray waits twice as long before each, from 0.1 s, and may take half a minute to see that a node is gone.
SET_UP_RETRIES = 10


@dataclass
class _Process:
    """One life of the actor."""

    ended: asyncio.Future[str] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    """With what happened to it."""
    next_report: asyncio.Event = field(default_factory=asyncio.Event)
    reports: int = 0
    running: int = 0
    retiring: bool = False

    def announce(self) -> None:
        self.next_report.set()
        self.next_report = asyncio.Event()


class WorkerHandle:
    def __init__(
        self,
        ray: Any,
        node: str,
        share: Share,
        journal: Journal,
        blobs: ReadBlobs,
        heard: Callable[["WorkerHandle", Report], None],
    ) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.share, self.jobs = share, 0
        self._ray, self._journal, self._blobs, self._heard = ray, journal, blobs, heard
        # Soft, so that the worker of a lost node is restarted on another. Ray ignores a soft choice for an
        # actor that asks for nothing, so this one asks for a little memory.
        place = NodeAffinitySchedulingStrategy(node, soft=True)
        options = {"num_cpus": 0, "max_restarts": -1, "max_concurrency": 100_000, "enable_task_events": False}
        self._actor = ray.remote(scheduling_strategy=place, memory=2**20, **options)(Worker).remote()
        self._process, self._ready, self._turns = _Process(), asyncio.Event(), Turns()
        self._deaths_in_a_row, self._closed = 0, False

    async def run(self, job: Job) -> Any:
        group: Group = ()
        deaths = 0
        self.jobs += 1
        try:
            while True:
                async with self._turns.of(group):
                    alone = bool(group) and self._turns.company == 1
                    result, death = await self._attempt(job)
                if not death:
                    self._deaths_in_a_row = 0
                    if isinstance(result, Exception):
                        raise result
                    return result
                deaths += 1
                if alone and deaths >= GUILTY:
                    self._count_death(death)
                    raise JobKilled(
                        f"its worker {death}, also when it ran the {job.stage} of task {job.task.id} alone"
                    )
                if deaths >= SUSPECT:
                    group = self._turns.halved(group)
        finally:
            self.jobs -= 1

    def allow(self, allowance: Allowance) -> None:
        self._actor.allow.remote(allowance)

    @property
    def up(self) -> bool:
        return self._ready.is_set() or self._process.retiring

    async def serve(self, setup: Callable[[], Setup]) -> None:
        """Runs until closed or cancelled, or until something happens that must stop the build."""
        while not self._closed:
            self._process = process = _Process()
            given = setup()
            silence = max(
                LEAST_SILENCE, *(domain.timeout for domain in given.variant.recipe.domains.values())
            )
            try:
                problem = await self._actor.set_up.options(max_task_retries=SET_UP_RETRIES).remote(given)
            except self._ray.exceptions.RayError as error:
                raise _keeps_dying(" ".join(str(error).split())[-400:]) from error
            if problem:
                raise problem
            self._ready.set()
            death = await self._listen(process, silence)
            self._ready.clear()
            process.retiring = False
            process.ended.set_result(death)
            process.announce()
            if death and not process.running:
                self._count_death(death)

    async def close(self) -> None:
        """Journals the last replies. Ray's work would outlive a cancelled run, so the worker is killed."""
        self._closed = True
        try:
            if self.up:
                self._actor.stop.remote()
                await asyncio.wait([self._process.ended], timeout=CLOSE_WITHIN + 2)
        finally:
            self._ray.kill(self._actor)

    async def _attempt(self, job: Job) -> tuple[Any, str]:
        """The job's result, once all that it made is in the journal, or what happened to its worker."""
        while not self._ready.is_set():
            await self._ready.wait()
        process = self._process
        process.running += 1
        try:
            result, report = await self._actor.run.remote(job, self._journal.entries(job.scope))
            while process.reports < report and not process.ended.done():
                await process.next_report.wait()
            if process.reports >= report:
                return result, ""
        except self._ray.exceptions.RayError as error:
            if isinstance(error, self._ray.exceptions.RayTaskError) and not self._closed:
                raise
            if not process.ended.done():
                self._ray.kill(self._actor, no_restart=False)
            await asyncio.shield(process.ended)
        finally:
            process.running -= 1
        return None, process.ended.result() or "was stopped"

    async def _listen(self, process: _Process, silence: float) -> str:
        """Until the worker dies, which gives the cause, or until it is closed or due to be replaced."""
        try:
            while True:
                stream = self._actor.reports.remote()
                with suppress(StopAsyncIteration):
                    while True:
                        async with asyncio.timeout(silence):
                            report: Report = await (await anext(stream))
                        self._take(report, process)
                        if report.last or (process.retiring and not process.running):
                            return ""
        except TimeoutError:
            self._ray.kill(self._actor, no_restart=False)
            return f"was blocked for {silence:g} s"
        except self._ray.exceptions.RayError:
            return "crashed or ran out of memory"

    def _take(self, report: Report, process: _Process) -> None:
        self._journal.write(report.batch)
        if report.wanted:
            self._actor.supply.remote(self._blobs(report.wanted))
        if report.stuck:
            # Only the end of its process stops that function. The jobs that it has begun finish first.
            process.retiring = True
            self._ready.clear()
        self._heard(self, report)
        process.reports += 1
        process.announce()

    def _count_death(self, death: str) -> None:
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row > MAX_DEATHS:
            raise _keeps_dying(f"It {death}.")


def _keeps_dying(cause: str) -> MisstepError:
    return MisstepError(f"A Ray worker keeps dying. Finished calls are kept. {cause}")
