"""The Ray actor that advances many episodes at once. It touches no file of the output folder.

A message through Ray costs as much CPU as a model call. So all that the driver has for a worker travels in
one `Mail`, and all that the worker has for the driver in one `Report`.
"""

import asyncio
import resource
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from misstep.execution.executor import Blobs, Job, Variant
from misstep.execution.gc_settings import collect_less_often
from misstep.execution.player import REPORT_EVERY, Player
from misstep.execution.sharing import Allowance, Load
from misstep.models.caller import Budget
from misstep.models.journalling import JournalBatch, Outbox
from misstep.models.opening import Access
from misstep.recipe.user_code import search_in
from misstep.records.errors import MisstepError
from misstep.user_code.stopping import any_stuck

# After a result, a report waits this long for more.
GATHER_FOR = 0.01
# A full server loses nothing by a longer wait.
PAUSES_WITH_BACKLOG = (0.02, 0.04, 0.08, 0.1)
_OPEN_FILES = 65_536


@dataclass(frozen=True, slots=True)
class Setup:
    variant: Variant
    access: dict[str, Access]
    budget: Budget
    """All that is left of it."""
    trusted: bool
    """Whether the snapshots that it is sent are from the user's own builds."""


@dataclass(slots=True)
class Mail:
    jobs: list[tuple[int, Job, dict[str, bytes]]]
    """Each with its number and its entries in the journal."""
    blobs: Blobs
    allowances: list[Allowance]
    stop: bool
    """Ends the episodes, which closes their environments. A last report follows."""


@dataclass(slots=True)
class Report:
    batch: JournalBatch
    wanted: list[str]
    """The blobs that it is waiting for."""
    results: dict[int, Any]
    """What each finished job returned or raised. Its entries are in this batch or an earlier one."""
    load: Load
    stuck: bool
    """Whether a user's function that timed out is still running."""
    last: bool


class Worker:
    def __init__(self) -> None:
        collect_less_often()
        _allow_many_connections()
        self._outbox = Outbox()
        self._outbox.connected = True
        self._news, self._stopped = self._outbox.news, False
        self._running: set[asyncio.Task[None]] = set()
        self._results: dict[int, Any] = {}

    async def set_up(self, setup: Setup) -> str | MisstepError:
        """Gives its node. It has no slots until its first mail."""
        import ray

        if not setup.variant.recipe.ray.address:
            search_in(setup.variant.folder)
        self._outbox.trusted = setup.trusted
        try:
            self._player = Player(setup.variant, setup.access, setup.budget, self._outbox)
        except MisstepError as error:
            return error
        self._models, self._domains = self._player.models, self._player.domains
        self._take_up(Allowance(0, dict.fromkeys(self._models.by_name, 0)))
        return str(ray.get_runtime_context().get_node_id())

    async def receive(self, mail: Mail) -> None:
        for allowance in mail.allowances:
            self._take_up(allowance)
            self._news.set()
        self._outbox.supply(mail.blobs)
        if mail.stop:
            await self._player.stop()
            self._stopped = True
            self._news.set()
            return
        for number, job, journalled in mail.jobs:
            running = asyncio.create_task(self._run(number, job, journalled))
            self._running.add(running)
            running.add_done_callback(self._running.discard)

    async def report(self) -> Report:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), REPORT_EVERY)
            await self._gather()
        self._news.clear()
        results, self._results = self._results, {}
        return Report(*self._outbox.flush(), results, self._load(), any_stuck(), self._stopped)

    async def _run(self, number: int, job: Job, journalled: dict[str, bytes]) -> None:
        try:
            result = await self._player.run(job, journalled)
        except MisstepError as error:
            result = error
        except BaseException:
            result = RuntimeError(f"{job.stage} failed on task {job.task.id}:\n{traceback.format_exc()}")
        if not self._player.stopped:
            self._results[number] = result
            self._news.set()

    async def _gather(self) -> None:
        await asyncio.sleep(GATHER_FOR)
        for pause in PAUSES_WITH_BACKLOG:
            if self._outbox.waiting or not self._has_backlog():
                return
            await asyncio.sleep(pause)

    def _has_backlog(self) -> bool:
        return any(model.slots.size and model.slots.backlog for model in self._models.by_name.values())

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


def _allow_many_connections() -> None:
    """Each call in flight holds a socket, and a cluster's node often allows 1,024 open files at first."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has a limit below the hard one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
