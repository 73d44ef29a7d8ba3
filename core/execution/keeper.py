"""The driver's care of one engine's replicas: starts each, and starts it again when it dies."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from misstep.execution.hosts import actor_died
from misstep.models.abilities import Abilities
from misstep.models.opening import Say
from misstep.models.vllm import gpus_needed
from misstep.recipe.models import ModelSpec
from misstep.records.errors import MisstepError

RESTARTS = 3
SOUND_AFTER = 3600.0
"""A replica that has run for this many seconds has all of its restarts again."""
SAY_AFTER = 10.0
_STOP_WITHIN = 30

Turns = Mapping[tuple[str, ...], asyncio.Lock]
"""By node and GPUs. Two vLLMs that start together on one GPU count each other's memory."""


class Keeper:
    def __init__(self, name: str, spec: ModelSpec, hosts: Sequence[Any], turns: Turns, say: Say) -> None:
        self._name, self._spec, self._hosts, self._turns, self._say = name, spec, hosts, turns, say
        self._left = len(hosts)
        self._placed: set[int] = set()

    async def start(self) -> Abilities:
        started = await asyncio.gather(*map(self._start, range(len(self._hosts))))
        return started[0]

    async def keep_running(self) -> None:
        """Raises when no replica is left."""
        await asyncio.gather(*map(self._keep, range(len(self._hosts))))

    async def stop(self) -> None:
        stopping = [
            asyncio.wait_for(self._hosts[index].stop.remote(), _STOP_WITHIN) for index in self._placed
        ]
        await asyncio.gather(*stopping, return_exceptions=True)

    async def _start(self, index: int) -> Abilities:
        from ray.exceptions import RayError

        try:
            async with self._turns[await self._place(index)]:
                started: Abilities | MisstepError = await self._hosts[index].start.remote()
        except RayError as error:
            raise actor_died(self._name) from error
        if isinstance(started, MisstepError):
            raise started
        return started

    async def _place(self, index: int) -> tuple[str, ...]:
        """Ray's request waits for ever if it fits no node, so the time is kept here."""
        self._placed.discard(index)
        gpus, timeout = gpus_needed(self._spec), self._spec.start_timeout
        asked = asyncio.ensure_future(self._hosts[index].place.options(max_task_retries=-1).remote())
        await asyncio.wait([asked], timeout=min(SAY_AFTER, timeout))
        if gpus and not asked.done():
            self._say(f"models.{self._name}: waiting for a node with {gpus:g} free GPUs")
        with suppress(TimeoutError):
            place: tuple[str, ...] = await asyncio.wait_for(asked, max(timeout - SAY_AFTER, 0))
            self._placed.add(index)
            return place
        raise MisstepError(
            f"models.{self._name}: Ray found no node with {gpus:g} free GPUs in {timeout:g} s "
            "(start_timeout). A replica must fit one node."
        )

    async def _keep(self, index: int) -> None:
        restarts = 0
        cause = await self._death(index)
        while restarts < RESTARTS:
            restarts += 1
            self._say(f"models.{self._name}: a replica died. Starting it again ({restarts} of {RESTARTS}).")
            try:
                await self._start(index)
            except MisstepError as error:
                cause = error
                continue
            began = time.monotonic()
            cause = await self._death(index)
            if time.monotonic() - began > SOUND_AFTER:
                restarts = 0
        self._left -= 1
        given_up = f"A replica was given up after {RESTARTS} restarts"
        if not self._left:
            raise MisstepError(f"{given_up}, and none is left. Finished calls are kept. {cause}")
        self._say(f"{given_up}. The others carry on. {cause}")

    async def _death(self, index: int) -> MisstepError:
        from ray.exceptions import RayError

        try:
            cause: MisstepError = await self._hosts[index].death.remote()
        except RayError:
            self._placed.discard(index)
            return actor_died(self._name)
        return cause
