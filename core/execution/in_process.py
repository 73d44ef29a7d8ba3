"""The executor that needs no Ray: models, journal and jobs are all in the calling process."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from misstep.execution.apart import PlayerApart
from misstep.execution.executor import Blobs, Job, ReadBlobs, Variant, read_blobs, remaining_budget
from misstep.execution.player import REPORT_EVERY, Player
from misstep.execution.progress import Progress
from misstep.models.journalling import JournalBatch, Outbox
from misstep.models.opening import Access, OwnEngines, check_servers, prepare_engines
from misstep.storage.journal import Journal


class InProcess:
    """One process cannot hold two versions of a user's code, so each version then gets a child process."""

    def __init__(
        self, variants: Sequence[Variant], progress: Progress, snapshots: ReadBlobs | None = None
    ) -> None:
        """`snapshots` reads a release's blobs, from which a job may restore environments."""
        self._variants, self._progress, self._snapshots = variants, progress, snapshots
        self.slots = sum(variants[0].limits.values())
        self._paths: list[dict[str, Path]] = []
        self._access: list[dict[str, Access]] = []
        self._players: list[Player | PlayerApart] = []
        self._outbox = Outbox()
        self._outbox.connected = True
        self._outbox.trusted = snapshots is None
        self._held = AsyncExitStack()
        self._engines = OwnEngines(self._held, progress.say)
        self._up = asyncio.Event()

    def check(self) -> None:
        say = self._progress.say
        for variant in self._variants:
            self._access.append(asyncio.run(check_servers(variant.specs, say, variant.recipe.wants_tools)))
            self._paths.append(prepare_engines(variant.specs, variant.folder, say))

    async def start(self, journal: Journal) -> None:
        self._journal = journal
        self._budget = remaining_budget(self._variants[0].recipe, journal)

    async def serve(self) -> None:
        for index, variant in enumerate(self._variants):
            self._players.append(await self._player(variant, await self._open(index)))
        self._progress.began = time.monotonic()
        self._up.set()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._outbox.news.wait(), REPORT_EVERY)
            self._outbox.news.clear()
            self._flush()

    async def run(self, job: Job) -> Any:
        await self._up.wait()
        result = await self._players[job.variant].run(job, self._journal.entries(job.scope))
        self._flush()
        return result

    async def finish(self) -> None:
        self._up.clear()
        await asyncio.gather(*(player.stop() for player in self._players))
        if self._players:
            self._flush()

    async def close(self) -> None:
        await self._held.aclose()

    async def _open(self, index: int) -> dict[str, Access]:
        variant = self._variants[index]
        started = await self._engines.start(variant.specs, self._paths[index], variant.recipe.wants_tools)
        return self._access[index] | started

    async def _player(self, variant: Variant, access: dict[str, Access]) -> Player | PlayerApart:
        if not _code_differs(self._variants):
            return Player(variant, access, self._budget, self._outbox)
        player = PlayerApart(access, self._budget, partial(self._record_and_charge, variant))
        self._held.push_async_callback(player.kill)
        own_folder = any(other.folder != variant.folder for other in self._variants)
        await player.start(variant, own_folder, self._outbox.trusted)
        return player

    def _flush(self) -> None:
        self._outbox.supply(self._record(*self._outbox.flush()))

    def _record(self, batch: JournalBatch, wanted: list[str]) -> Blobs:
        if batch != JournalBatch():
            self._journal.write(batch)
            self._progress.note(batch)
        if not wanted:
            return {}
        return read_blobs(self._journal, self._snapshots, wanted)

    def _record_and_charge(self, variant: Variant, batch: JournalBatch, wanted: list[str]) -> Blobs:
        for (model, _), usage in batch.spending.items():
            self._budget.charge(variant.recipe.models[model], usage)
        return self._record(batch, wanted)


def _code_differs(variants: Sequence[Variant]) -> bool:
    versions = set()
    for variant in variants:
        references = frozenset(name for spec in variant.recipe.domains.values() for name in spec.own_code)
        if references:
            versions.add((variant.folder, references))
        else:
            versions.add((Path(), references))
    return len(versions) > 1
