"""The driver's side of one worker process: sends it mail, and journals its reports."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from misstep.execution.executor import Blobs, Job, ReadBlobs
from misstep.execution.sharing import Allowance, Share
from misstep.execution.worker import Mail, Report, Setup, Worker
from misstep.records.errors import MisstepError
from misstep.storage.journal import Journal

JOBS_PER_MAIL = 500
# A report's results lead to new jobs within this time, and they can then share a mail.
GATHER_FOR = 0.002
LEAST_SILENCE = 60.0


@dataclass(frozen=True, slots=True)
class Driver:
    """What workers need from the driver."""

    ray: Any
    journal: Journal
    blobs: ReadBlobs


@dataclass(frozen=True, slots=True)
class Ended:
    """A job's result, if its process ended first."""

    death: str
    """What happened to the process. Empty if it was stopped on purpose."""


class WorkerProcess:
    def __init__(self, driver: Driver, setup: Setup, options: dict[str, Any]) -> None:
        """Asks Ray for the actor, with these options."""
        self._driver, self._ray = driver, driver.ray
        self._actor = self._ray.remote(enable_task_events=False, **options)(Worker).remote()
        self._set_up = self._actor.set_up.remote(setup)
        domains = setup.variant.recipe.domains.values()
        self._silence = max(LEAST_SILENCE, *(domain.timeout for domain in domains))
        self.share = Share.empty(setup.variant.limits)
        self.up = self.retiring = False
        self.running: dict[int, asyncio.Future[Any]] = {}
        self._numbers = count()
        self._unsent: list[tuple[int, Job]] = []
        self._blobs: Blobs = {}
        self._allowances: list[Allowance] = []
        self._stopping = False
        self._has_mail = asyncio.Event()

    async def start(self) -> str:
        """Waits until Ray has placed it and it is set up. Gives its node."""
        node: str | MisstepError = await self._set_up
        if isinstance(node, MisstepError):
            raise node
        self.up = True
        return node

    def submit(self, job: Job) -> asyncio.Future[Any]:
        """What the job returned or raised, once all that it made is in the journal; or `Ended`."""
        number = next(self._numbers)
        self.running[number] = asyncio.get_running_loop().create_future()
        self._unsent.append((number, job))
        self._has_mail.set()
        return self.running[number]

    def allow(self, allowance: Allowance) -> None:
        self._allowances.append(allowance)
        self._has_mail.set()

    def stop(self) -> None:
        self._stopping = self.retiring = True
        self._has_mail.set()

    async def serve(self, heard: Callable[[Report], None]) -> str:
        """Until the process dies, which gives the cause, or until it has stopped or is due to be replaced."""
        tasks = [asyncio.create_task(self._send()), asyncio.create_task(self._listen(heard))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
        except self._ray.exceptions.RayTaskError:
            raise
        except self._ray.exceptions.RayError:
            return "crashed or ran out of memory"
        except TimeoutError:
            return f"was blocked for {self._silence:g} s"
        finally:
            for task in tasks:
                task.cancel()
        return ""

    def kill(self, death: str) -> None:
        self.up = False
        self._ray.kill(self._actor)
        for number in list(self.running):
            self._finish(number, Ended(death))

    async def _send(self) -> None:
        """One mail is on its way at a time, so they arrive in order."""
        while True:
            await self._has_mail.wait()
            await asyncio.sleep(GATHER_FOR)
            await self._actor.receive.remote(self._next_mail())

    def _next_mail(self) -> Mail:
        entries = self._driver.journal.entries
        jobs = [(number, job, entries(job.scope)) for number, job in self._unsent[:JOBS_PER_MAIL]]
        mail = Mail(jobs, self._blobs, self._allowances, self._stopping)
        self._unsent, self._blobs, self._allowances = self._unsent[JOBS_PER_MAIL:], {}, []
        if self._stopping or not self._unsent:
            self._has_mail.clear()
        return mail

    async def _listen(self, heard: Callable[[Report], None]) -> None:
        while True:
            async with asyncio.timeout(self._silence):
                report: Report = await self._actor.report.remote()
            self._take(report)
            heard(report)
            if report.last or (self.retiring and not self._stopping and not self.running):
                return

    def _take(self, report: Report) -> None:
        self._driver.journal.write(report.batch)
        self.share.note(report.load)
        if report.wanted:
            self._blobs |= self._driver.blobs(report.wanted)
            self._has_mail.set()
        if report.stuck:
            # Only the end of its process stops that function. The jobs that it has begun finish first.
            self.retiring = True
        for number, result in report.results.items():
            self._finish(number, result)

    def _finish(self, number: int, result: Any) -> None:
        waiting = self.running.pop(number)
        if not waiting.cancelled():
            waiting.set_result(result)
