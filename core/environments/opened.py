"""An environment while one episode has it open."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, asynccontextmanager
from functools import partial
from typing import Any

from misstep.environments import Environment
from misstep.records import TaskView
from misstep.records.errors import RunError
from misstep.user_code.threads import Raised, UserThread, in_thread

# Seconds that closing waits for a function that is still running, before it closes from another thread.
GRACE = 2.0


class OpenEnvironment:
    """Holds `env`, and runs all of the episode's code that uses it.

    That code shares one thread with a sync environment, and one event loop with an async one.
    """

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self._timeout = name, timeout
        self.env: Any = None
        self.thread = UserThread()
        self._held = ExitStack()
        self._holder: UserThread | None = None

    @property
    def has_snapshots(self) -> bool:
        return all(callable(getattr(self.env, name, None)) for name in ("snapshot", "restore"))

    async def call(self, function: Callable[[], Any], what: str) -> Any:
        """The function's result, or a `Raised`."""
        running = self.thread.submit(function)
        if not (await asyncio.wait([running], timeout=self._timeout))[0]:
            raise RunError("timeout", f"{what} did not return within {self._timeout:g} s")
        return running.result()

    async def do(self, function: Callable[[], Any], verb: str) -> Any:
        """One of the environment's own functions, whose exception makes the run an error."""
        result = await self.call(function, f"{self.name}, asked to {verb},")
        if isinstance(result, Raised):
            raise self.failure(verb, result) from result.error
        return result

    def failure(self, verb: str, cause: object) -> RunError:
        return RunError("environment", f"{self.name} failed to {verb}: {cause}")

    async def close(self) -> None:
        self.thread.cancel()
        idle = self.thread.submit(lambda: None)
        # Given to the thread in any case, so that an environment which opens too late is closed too.
        closing = self.thread.submit(self._held.close)
        self.thread.close()
        if not (await asyncio.wait([idle], timeout=GRACE))[0]:
            if self._holder and self.thread.loop is None:
                self._holder.cancel()  # It is still opening.
            closing = in_thread(self._held.close)
        if not (await asyncio.wait([closing], timeout=self._timeout))[0]:
            if self._holder:
                self._holder.cancel()
            raise self.failure("close", f"it did not return within {self._timeout:g} s")
        if isinstance(closing.result(), Raised):
            raise self.failure("close", closing.result())

    def enter(self, open_: Callable[[], Any]) -> None:
        """Runs in the episode's thread."""
        manager = open_()
        if isinstance(manager, AbstractAsyncContextManager):
            self._enter_async(manager)
        elif isinstance(manager, AbstractContextManager):
            self.env = manager.__enter__()
            self._held.callback(manager.__exit__, None, None, None)
        else:
            if inspect.iscoroutine(manager):
                manager.close()
            raise TypeError(f"it returned {type(manager).__name__}, not a context manager. Yield the env")

    def _enter_async(self, manager: AbstractAsyncContextManager[Any]) -> None:
        """One task enters and leaves it, and its loop keeps running in between, for its background work."""
        opened: Future[contextvars.Context] = Future()
        closing: Future[None] = Future()

        async def hold() -> None:
            async with manager as self.env:
                self.thread.loop = asyncio.get_running_loop()
                opened.set_result(contextvars.copy_context())
                await asyncio.wrap_future(closing)

        def close() -> None:
            self.thread.loop = None
            if not closing.done():
                closing.set_result(None)
            ending = held.result()
            if isinstance(ending, Raised):
                raise ending.error

        def ended(held: Future[Any]) -> None:
            if not opened.done():
                opened.set_exception(held.result().error)

        self._holder = holder = UserThread()
        held = holder.start(hold)
        holder.close()
        held.add_done_callback(ended)
        for variable, value in opened.result().items():
            variable.set(value)
        self._held.callback(close)


@asynccontextmanager
async def opened(environment: Environment, task: TaskView, seconds: float) -> AsyncIterator[OpenEnvironment]:
    """It is closed however the episode ends. An earlier error outranks one in closing.

    `seconds` is the time that each function which uses it may take.
    """
    held = OpenEnvironment(environment.name, seconds)
    try:
        await held.do(partial(held.enter, partial(environment.open, task)), "open")
        yield held
    except BaseException:
        await asyncio.gather(held.close(), return_exceptions=True)
        raise
    await held.close()
