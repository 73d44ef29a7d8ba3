"""The Ray actor that advances many episodes at once. It touches no file of the output folder."""

import asyncio
import os
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from misstep.execution.gc_settings import collect_less_often
from misstep.execution.sharing import Allowance, Load
from misstep.labelling.inject.fault import load_fault
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.models.caller import Budget, Caller, Models
from misstep.models.journalling import JournalBatch, Outbox, Scope
from misstep.models.opening import Access, connect
from misstep.recipe.recipe import Recipe
from misstep.recipe.user_code import search_in, work_in
from misstep.records import Task
from misstep.records.errors import MisstepError
from misstep.user_code.stopping import any_stuck

# A report waits this long for a result, and then this long for more. Finished calls travel with it.
REPORT_EVERY = 0.25
GATHER_FOR = 0.01
# A message through Ray costs as much CPU as several model calls, and a full server loses nothing by a wait.
GATHER_WITH_BACKLOG = 0.15
CLOSE_WITHIN = 10.0
# Ray keeps a record of each item of a stream until the stream ends.
REPORTS_PER_STREAM = 1000


@dataclass(frozen=True, slots=True)
class Job:
    work: Callable[[RecipeRunner, Any], Awaitable[Any]]
    stage: str
    domain: str
    task: Task
    inputs: Any
    scope: Scope
    priority: int
    variant: int = 0
    """Which of the pool's recipes it runs under."""


@dataclass(frozen=True, slots=True)
class Setup:
    recipe: Recipe
    folder: Path
    """The recipe's."""
    access: dict[str, Access]
    allowance: Allowance
    budget: Budget
    """All that is left of it."""
    trusted: bool
    """Whether the snapshots that it is sent are from the user's own builds."""
    keep_to_folder: bool = False
    """Whether another recipe of the pool lies elsewhere, and may have modules and files of the same names."""


@dataclass(slots=True)
class Report:
    batch: JournalBatch
    wanted: list[str]
    """The blobs that it is waiting for."""
    load: Load
    stuck: bool
    """Whether a user's function that timed out is still running."""
    last: bool


class Worker:
    def __init__(self) -> None:
        collect_less_often()
        self._running: set[asyncio.Task[Any]] = set()
        self._outbox = Outbox()
        self._outbox.connected = True
        self._news, self._is_set_up = self._outbox.news, asyncio.Event()
        self._reports, self._stopped = 0, False

    async def set_up(self, setup: Setup) -> MisstepError | None:
        """A second call means that the driver has given this process up. Ray repeats it on a new one."""
        if self._is_set_up.is_set():
            os._exit(0)
        recipe = setup.recipe
        if setup.keep_to_folder:
            work_in(setup.folder)
        elif not recipe.ray.address:
            search_in(setup.folder)
        try:
            for reference in (each for domain in recipe.domains for each in recipe.faults_of(domain)):
                load_fault(reference)
            self._domains = {name: RecipeDomain(name, recipe, setup.folder) for name in recipe.domains}
        except MisstepError as error:
            return error
        self._outbox.trusted = setup.trusted
        models = {name: connect(name, recipe.models[name], each) for name, each in setup.access.items()}
        self._models = Models(models, setup.budget, self._outbox)
        self._take_up(setup.allowance)
        self._is_set_up.set()
        return None

    async def run(self, job: Job, journalled: dict[str, bytes]) -> tuple[Any, int]:
        """What the work returned or raised, and the number of the report that has its last entries."""
        await self._is_set_up.wait()
        caller = Caller(self._models, job.stage, job.scope, journalled, job.priority)
        self._running.add(running := asyncio.current_task())  # type: ignore[arg-type]
        try:
            result = await job.work(RecipeRunner(self._domains[job.domain], job.task, caller), job.inputs)
        except MisstepError as error:
            result = error
        except Exception:
            result = RuntimeError(f"{job.stage} failed on task {job.task.id}:\n{traceback.format_exc()}")
        finally:
            self._running.discard(running)
        self._news.set()
        return result, self._reports + 1

    async def reports(self) -> AsyncIterator[Report]:
        if not self._is_set_up.is_set():
            raise RuntimeError("The worker was restarted between two streams.")
        for _ in range(REPORTS_PER_STREAM):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), REPORT_EVERY)
                backlog = not self._outbox.waiting and all(
                    model.slots.backlog for model in self._models.by_name.values()
                )
                await asyncio.sleep(GATHER_WITH_BACKLOG if backlog else GATHER_FOR)
            self._news.clear()
            self._reports += 1
            yield Report(*self._outbox.flush(), self._load(), any_stuck(), self._stopped)

    async def allow(self, allowance: Allowance) -> None:
        if self._is_set_up.is_set() and allowance.number > self._allowance:
            self._take_up(allowance)
            self._news.set()

    async def supply(self, blobs: dict[str, bytes | None]) -> None:
        self._outbox.supply(blobs)

    async def stop(self) -> None:
        """Ends the episodes, which closes their environments. The next report is the last."""
        for running in self._running:
            running.cancel()
        if self._running and any(domain.environment for domain in self._domains.values()):
            await asyncio.wait(self._running, timeout=CLOSE_WITHIN)
        self._stopped = True
        self._news.set()

    def _take_up(self, allowance: Allowance) -> None:
        self._allowance = allowance.number
        self._models.budget.tokens -= allowance.spent_elsewhere[0]
        self._models.budget.money -= allowance.spent_elsewhere[1]
        for name, model in self._models.by_name.items():
            model.slots.resize(slots := allowance.slots[name])
            if model.endpoint:
                model.endpoint.client.throttle.share = max(slots, 1) / model.spec.concurrency
        for domain in self._domains.values():
            domain.fit_gate(self._models)

    def _load(self) -> Load:
        slots = {name: model.slots for name, model in self._models.by_name.items()}
        episodes = sum(domain.episodes_wanting_slots for domain in self._domains.values())
        return Load(
            self._allowance,
            {name: max(each.size, each.in_use) for name, each in slots.items()},
            {name: max(each.wanted, episodes) for name, each in slots.items()},
        )
