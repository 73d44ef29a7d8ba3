"""Engines that live in Ray actors: `local` and `vllm`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from misstep.models.abilities import Abilities
from misstep.models.opening import new_engine
from misstep.models.usage import Usage
from misstep.recipe.models import ModelSpec
from misstep.records import Action, Request
from misstep.records.errors import MisstepError, RunError
from misstep.records.ids import digest

_OPENING, _BUSIER = 4000, 1.5


class ReplicaDied(MisstepError):
    """The others can carry on."""


class Host:
    """The actor. It starts its engine on first use, so one that Ray has restarted needs no help."""

    def __init__(self, name: str, spec: ModelSpec, path: Path | None, wants_tools: bool) -> None:
        self._engine = new_engine(name, spec, path)
        self._wants_tools = wants_tools
        self._starting: asyncio.Task[Abilities] | None = None

    async def start(self) -> Abilities | MisstepError:
        self._starting = self._starting or asyncio.create_task(self._engine.start(self._wants_tools))
        try:
            return await asyncio.shield(self._starting)
        except MisstepError as error:
            return error

    async def complete(
        self, request: Request, seed: int | None
    ) -> tuple[Action | RunError | MisstepError, Usage]:
        """Errors are returned, because Ray would wrap a raised one and lose the usage."""
        usage = Usage()
        started = await self.start()
        if isinstance(started, MisstepError):
            return started, usage
        try:
            return await self._engine.complete(request, seed, usage), usage
        except (RunError, MisstepError) as error:
            if getattr(self._engine, "dead", False):
                return ReplicaDied(str(error)), usage
            return error, usage

    async def stop(self) -> None:
        await self._engine.stop()


class Replicas:
    """A worker's view of a hosted model. The calls of one task go to the replica that holds their prefix."""

    def __init__(self, name: str, hosts: Sequence[Any]) -> None:
        self._name, self._hosts = name, hosts
        self._load = dict.fromkeys(range(len(hosts)), 0)
        self._death: ReplicaDied | None = None

    async def complete(self, request: Request, seed: int | None, usage: Usage) -> Action:
        from ray.exceptions import RayError

        while self._load:
            index = self._replica_for(request)
            self._load[index] += 1
            try:
                result, used = await self._hosts[index].complete.remote(request, seed)
            except RayError:
                self._load.pop(index, None)
                continue
            if index in self._load:
                self._load[index] -= 1
            usage.add(used)
            if isinstance(result, Action):
                return result
            if isinstance(result, ReplicaDied):
                self._load.pop(index, None)
                self._death = result
                continue
            raise result
        raise self._death or MisstepError(
            f"models.{self._name}: the engine's process keeps dying, perhaps for want of memory. "
            "Finished calls are kept."
        )

    def _replica_for(self, request: Request) -> int:
        """By the first thing that a user says, unless that replica is far busier than another."""
        idlest = min(self._load, key=self._load.__getitem__)
        if len(self._load) == 1:
            return idlest
        opening = next((each.text[:_OPENING] for each in request.messages if each.role == "user"), "")
        own = max(self._load, key=lambda index: digest(opening, index))
        return own if self._load[own] <= _BUSIER * self._load[idlest] + 2 else idlest
