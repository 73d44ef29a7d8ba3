"""A user's `run(task, base_url)` as a system that can be taped and replayed."""

import asyncio
import inspect
import os
from collections.abc import Callable
from typing import Any

from misstep.errors import InputError, LimitReached, RunError
from misstep.gateway.server import Gateway
from misstep.gateway.session import Session
from misstep.gateway.taped import attached
from misstep.gateway.threads import Raised, in_thread
from misstep.models.slots import Slots
from misstep.recipe.domains import DomainSpec
from misstep.references import load_reference
from misstep.tape.episode import Episode
from misstep.tools.base import TaskView


class UserSystem:
    def __init__(self, spec: DomainSpec) -> None:
        assert spec.system
        self._spec = spec
        self._run = _taking(spec.system, "task", "base_url")
        self._reset = _taking(spec.reset, "task") if spec.reset else None
        self._started: asyncio.Task[None] | None = None

    async def __call__(self, episode: Episode) -> str:
        self._started = self._started or asyncio.create_task(self._start(episode))
        await self._started
        await self._gate.acquire(episode.caller.priority)
        try:
            session = Session(episode, self._spec.tools == "taped")
            with self._gateway.open(session) as url, attached(session, alone=self._spec.most_at_once == 1):
                result = await self._play(session, url)
        finally:
            self._gate.release()
        if session.ending:
            raise session.ending
        return self._answer(result)

    async def _start(self, episode: Episode) -> None:
        # No more episodes than the models have slots, so that no client times out in our queue.
        slots = sum(model.slots.size for model in episode.caller.models.by_name.values())
        self._gate = Slots(self._spec.most_at_once or slots)
        self._gateway = Gateway()
        # The user's client must not send the gateway's requests through a proxy.
        for name in ("no_proxy", "NO_PROXY"):
            kept = os.environ.get(name) or os.environ.get(name.swapcase())
            os.environ[name] = kept if kept == "*" else ",".join(filter(None, [kept, "127.0.0.1"]))
        await self._gateway.start()

    async def _play(self, session: Session, url: str) -> Any:
        task = TaskView.of(session.episode.task)
        if self._reset and isinstance(
            reset := await self._patiently(session, in_thread(self._reset, task)), Raised
        ):
            raise RunError("system", f"{self._spec.reset} raised {_described(reset.error)}")
        return await self._patiently(session, in_thread(self._run, task, url))

    async def _patiently(self, session: Session, running: asyncio.Future[Any]) -> Any:
        """A thread cannot be killed. One that is given up finds its URL closed, and its tools refusing."""
        while not running.done():
            if (left := self._spec.timeout - session.idle_for) <= 0:
                session.end(RunError("timeout", f"the system made no call for {self._spec.timeout:g} s"))
                assert session.ending
                raise session.ending
            await asyncio.wait([running], timeout=left)
        return running.result()

    def _answer(self, result: Any) -> str:
        if isinstance(result, Raised):
            if {kind.__name__ for kind in type(result.error).__mro__} & set(self._spec.failure_on):
                raise LimitReached(_described(result.error))
            raise RunError("system", f"{self._spec.system} raised {_described(result.error)}")
        if not isinstance(result, str | int | float):
            raise RunError(
                "system", f"{self._spec.system} returned {type(result).__name__}, not the answer as text"
            )
        return str(result).encode(errors="replace").decode()


def _taking(reference: str, *parameters: str) -> Callable[..., Any]:
    function = load_reference(reference)
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise InputError(f"{reference} must take ({', '.join(parameters)}).") from None
    return function


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:500].encode(errors="replace").decode()
