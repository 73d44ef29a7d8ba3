"""A player in a child process, for a recipe whose code must not meet another's.

The engines, the budget and the journal stay with the parent.
"""

import asyncio
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from misstep.execution.channel import Channel
from misstep.execution.executor import Blobs, Job, Variant
from misstep.execution.player import CLOSE_WITHIN, REPORT_EVERY, Player
from misstep.models.caller import Budget
from misstep.models.journalling import JournalBatch, Outbox
from misstep.models.opening import Access
from misstep.models.usage import Usage
from misstep.recipe.user_code import search_in, work_in
from misstep.records import Action, Request
from misstep.records.errors import MisstepError, RunError

Record = Callable[[JournalBatch, list[str]], Blobs]
"""Journals a batch, and reads the blobs that are wanted."""


class PlayerApart:
    """The parent's side."""

    def __init__(self, access: Mapping[str, Access], budget: Budget, record: Record) -> None:
        self._access, self._budget, self._record = access, budget, record
        self._process: asyncio.subprocess.Process | None = None

    async def start(self, variant: Variant, own_folder: bool, trusted: bool) -> None:
        """With `own_folder`, the child takes modules and relative paths from the recipe's folder first."""
        self._folder = variant.folder
        ours, theirs = socket.socketpair()
        self._channel = await Channel.over(ours, {"record": self._on_record, "complete": self._on_complete})
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only the parent, which then stops it in order.
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
        access = {name: replace(each, engine=None) for name, each in self._access.items()}
        hosted = [name for name, each in self._access.items() if each.engine]
        await self._call("set_up", variant, access, hosted, own_folder, trusted)

    async def run(self, job: Job, journalled: dict[str, bytes]) -> Any:
        return await self._call("run", job, journalled, self._budget)

    async def stop(self) -> None:
        with suppress(EOFError, TimeoutError):
            await asyncio.wait_for(self._channel.call("stop"), CLOSE_WITHIN + 2)

    async def kill(self) -> None:
        if self._process is None:
            return
        self._channel.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 2)
        if self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    async def _call(self, name: str, *arguments: Any) -> Any:
        try:
            return await self._channel.call(name, *arguments)
        except EOFError:
            raise MisstepError(
                f"The process that runs the code in {self._folder} has died. Finished calls are kept."
            ) from None

    async def _on_record(self, batch: JournalBatch, wanted: list[str]) -> Blobs:
        return self._record(batch, wanted)

    async def _on_complete(self, name: str, request: Request, seed: int | None) -> tuple[Any, Usage]:
        """A RunError is returned, since it too has a cost."""
        engine, usage = self._access[name].engine, Usage()
        assert engine
        try:
            return await engine.complete(request, seed, usage), usage
        except RunError as error:
            return error, usage


@dataclass(frozen=True, slots=True)
class _ParentsEngine:
    channel: Channel
    name: str

    async def complete(self, request: Request, seed: int | None, usage: Usage) -> Action:
        result, used = await self.channel.call("complete", self.name, request, seed)
        usage.add(used)
        if isinstance(result, Action):
            return result
        raise result


class _Child:
    def __init__(self) -> None:
        self._outbox, self._budget = Outbox(), Budget()
        self._outbox.connected = True

    async def serve(self, end: socket.socket) -> None:
        """Until the parent closes its end, or dies."""
        end.set_inheritable(False)
        handlers = {"set_up": self._set_up, "run": self._run, "stop": self._stop}
        self._channel = await Channel.over(end, handlers)  # type: ignore[arg-type]
        with suppress(EOFError):
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._outbox.news.wait(), REPORT_EVERY)
                self._outbox.news.clear()
                await self._flush()

    async def _set_up(
        self, variant: Variant, access: dict[str, Access], hosted: list[str], own_folder: bool, trusted: bool
    ) -> None:
        if own_folder:
            work_in(variant.folder)
        else:
            search_in(variant.folder)
        for name in hosted:
            access[name] = replace(access[name], engine=_ParentsEngine(self._channel, name))
        self._outbox.trusted = trusted
        self._player = Player(variant, access, self._budget, self._outbox)

    async def _run(self, job: Job, journalled: dict[str, bytes], left: Budget) -> Any:
        # The parent knows what the other recipe has spent, but perhaps not yet all that this one has.
        self._budget.tokens = min(self._budget.tokens, left.tokens)
        self._budget.money = min(self._budget.money, left.money)
        result = await self._player.run(job, journalled)
        await self._flush()
        return result

    async def _stop(self) -> None:
        await self._player.stop()
        await self._flush()

    async def _flush(self) -> None:
        self._outbox.supply(await self._channel.call("record", *self._outbox.flush()))


if __name__ == "__main__":
    asyncio.run(_Child().serve(socket.socket(fileno=int(sys.argv[1]))))
