"""The Ray actor that advances many episodes at once. It touches no file of the output folder."""

import asyncio
import os
import traceback
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from misstep.execution.executor import Job, Variant
from misstep.execution.gc_settings import collect_less_often
from misstep.execution.player import REPORT_EVERY, Player
from misstep.execution.sharing import Allowance, Load
from misstep.models.caller import Budget
from misstep.models.journalling import JournalBatch, Outbox
from misstep.models.opening import Access
from misstep.recipe.user_code import search_in
from misstep.records.errors import MisstepError
from misstep.user_code.stopping import any_stuck

# After a result, a report waits this long for more. Finished calls travel with it.
GATHER_FOR = 0.01
# A message through Ray costs as much CPU as several model calls, and a full server loses nothing by a wait.
GATHER_WITH_BACKLOG = 0.15
# Ray keeps a record of each item of a stream until the stream ends.
REPORTS_PER_STREAM = 1000


@dataclass(frozen=True, slots=True)
class Setup:
    variant: Variant
    access: dict[str, Access]
    allowance: Allowance
    budget: Budget
    """All that is left of it."""
    trusted: bool
    """Whether the snapshots that it is sent are from the user's own builds."""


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
        self._outbox = Outbox()
        self._outbox.connected = True
        self._news, self._is_set_up = self._outbox.news, asyncio.Event()
        self._reports, self._stopped = 0, False

    async def set_up(self, setup: Setup) -> MisstepError | None:
        """A second call means that the driver has given this process up. Ray repeats it on a new one."""
        if self._is_set_up.is_set():
            os._exit(0)
        if not setup.variant.recipe.ray.address:
            search_in(setup.variant.folder)
        self._outbox.trusted = setup.trusted
        try:
            self._player = Player(setup.variant, setup.access, setup.budget, self._outbox)
        except MisstepError as error:
            return error
        self._models, self._domains = self._player.models, self._player.domains
        self._take_up(setup.allowance)
        self._is_set_up.set()
        return None

    async def run(self, job: Job, journalled: dict[str, bytes]) -> tuple[Any, int]:
        """What the work returned or raised, and the number of the report that has its last entries."""
        await self._is_set_up.wait()
        try:
            result = await self._player.run(job, journalled)
        except MisstepError as error:
            result = error
        except Exception:
            result = RuntimeError(f"{job.stage} failed on task {job.task.id}:\n{traceback.format_exc()}")
        self._news.set()
        return result, self._reports + 1

    async def reports(self) -> AsyncIterator[Report]:
        if not self._is_set_up.is_set():
            raise RuntimeError("The worker was restarted between two streams.")
        for _ in range(REPORTS_PER_STREAM):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), REPORT_EVERY)
                full = all(model.slots.backlog for model in self._models.by_name.values())
                if full and not self._outbox.waiting:
                    await asyncio.sleep(GATHER_WITH_BACKLOG)
                else:
                    await asyncio.sleep(GATHER_FOR)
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
        await self._player.stop()
        self._stopped = True
        self._news.set()

    def _take_up(self, allowance: Allowance) -> None:
        self._allowance = allowance.number
        self._models.budget.tokens -= allowance.spent_elsewhere[0]
        self._models.budget.money -= allowance.spent_elsewhere[1]
        for name, model in self._models.by_name.items():
            slots = allowance.slots[name]
            model.slots.resize(slots)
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
