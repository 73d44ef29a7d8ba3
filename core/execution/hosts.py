"""Engines that live in Ray actors: `local` and `vllm`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from misstep.models.abilities import Abilities
from misstep.models.opening import new_engine
from misstep.models.usage import Usage
from misstep.models.vllm import VllmEngine
from misstep.recipe.models import ModelSpec
from misstep.records import Action, Request
from misstep.records.errors import MisstepError, RunError
from misstep.records.ids import digest

_OPENING, _BUSIER = 4000, 1.5
_ASK_EVERY = 0.5


class ReplicaDown(MisstepError):
    """The call can go to another replica, or wait for this one."""


class Host:
    """The actor. The driver starts its engine, and starts it again after a death."""

    def __init__(self, name: str, spec: ModelSpec, path: Path | None, wants_tools: bool) -> None:
        self._engine = new_engine(name, spec, path)
        self._name, self._wants_tools = name, wants_tools
        self._running = asyncio.Event()

    async def place(self) -> tuple[str, ...]:
        """Its node and its GPUs."""
        import ray

        return ray.get_runtime_context().get_node_id(), *map(str, ray.get_gpu_ids())

    async def start(self) -> Abilities | MisstepError:
        try:
            abilities = await self._engine.start(self._wants_tools)
        except MisstepError as error:
            return error
        self._running.set()
        return abilities

    async def death(self) -> MisstepError:
        """Waits for it. A local engine dies only with its actor."""
        if not self._running.is_set():
            return actor_died(self._name)
        if not isinstance(self._engine, VllmEngine):
            return await asyncio.Future[MisstepError]()
        cause = await self._engine.death()
        self._running.clear()
        await self._engine.stop()
        return cause

    async def until_running(self) -> None:
        await self._running.wait()

    async def complete(
        self, request: Request, seed: int | None
    ) -> tuple[Action | RunError | MisstepError, Usage]:
        """Errors are returned, because Ray would wrap a raised one and lose the usage."""
        usage = Usage()
        if not self._running.is_set():
            return ReplicaDown(), usage
        try:
            return await self._engine.complete(request, seed, usage), usage
        except (RunError, MisstepError) as error:
            if isinstance(self._engine, VllmEngine) and self._engine.dead:
                return ReplicaDown(), usage
            return error, usage

    async def stop(self) -> None:
        await self._engine.stop()


def actor_died(name: str) -> MisstepError:
    return MisstepError(f"models.{name}: the engine's process died, perhaps for want of memory.")


class Replicas:
    """A worker's view of a hosted model. The calls of one task go to the replica that holds their prefix.

    With none running, calls wait. The driver stops the build if none can be started again.
    """

    def __init__(self, hosts: Sequence[Any]) -> None:
        self._hosts = hosts
        self._load = [0] * len(hosts)
        self._down: dict[int, asyncio.Task[None]] = {}

    async def complete(self, request: Request, seed: int | None, usage: Usage) -> Action:
        while True:
            running = [index for index in range(len(self._hosts)) if index not in self._down]
            if not running:
                await asyncio.wait(self._down.values(), return_when=asyncio.FIRST_COMPLETED)
                continue
            index = self._replica_for(request, running)
            result = await self._ask(index, request, seed, usage)
            if isinstance(result, Action):
                return result
            if not isinstance(result, ReplicaDown):
                raise result
            if index not in self._down:
                self._down[index] = asyncio.create_task(self._until_back(index))

    async def _ask(self, index: int, request: Request, seed: int | None, usage: Usage) -> Action | Exception:
        from ray.exceptions import RayActorError

        self._load[index] += 1
        try:
            answer: tuple[Action | Exception, Usage] = await self._hosts[index].complete.remote(request, seed)
        except RayActorError:
            return ReplicaDown()
        finally:
            self._load[index] -= 1
        result, used = answer
        usage.add(used)
        return result

    async def _until_back(self, index: int) -> None:
        from ray.exceptions import RayActorError

        while index in self._down:
            await asyncio.sleep(_ASK_EVERY)
            with suppress(RayActorError):
                await self._hosts[index].until_running.remote()
                del self._down[index]

    def _replica_for(self, request: Request, running: list[int]) -> int:
        """By the first thing that a user says, unless that replica is far busier than another."""
        idlest = min(running, key=self._load.__getitem__)
        if len(running) == 1:
            return idlest
        opening = next((each.text[:_OPENING] for each in request.messages if each.role == "user"), "")
        own = max(running, key=lambda index: digest(opening, index))
        return own if self._load[own] <= _BUSIER * self._load[idlest] + 2 else idlest
