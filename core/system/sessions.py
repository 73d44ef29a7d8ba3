"""Holds a system's model and gateway open while its calls run, and no longer."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from misstep.models.caller import Model
from misstep.models.opening import Access, open_models
from misstep.recipe.models import ModelSpec
from misstep.records import Task
from misstep.records.errors import InputError
from misstep.system.domain import Domain

MODEL = "model"
"""The name of a system's one model."""
_LOG = logging.getLogger("misstep")


@dataclass
class Session:
    """Calls that overlap on one event loop share it, and so share the model's limit."""

    domain: Domain
    models: dict[str, Model] = field(default_factory=dict)
    users: int = 0
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    held: AsyncExitStack = field(default_factory=AsyncExitStack)

    def check(self, task: Task) -> None:
        for warning in self.domain.check([task]):
            _LOG.warning(warning)


class Sessions:
    def __init__(self, model: ModelSpec, new_domain: Callable[[], Domain]) -> None:
        self._model, self._new_domain = model, new_domain
        self._open: dict[asyncio.AbstractEventLoop, Session] = {}
        self._known: dict[str, Access] = {}
        self._joining = threading.Lock()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Session]:
        loop = asyncio.get_running_loop()
        session = self._session_on(loop)
        session.users += 1
        try:
            async with session.opening:
                if not session.models:
                    opening = open_models(
                        {MODEL: self._model}, Path.cwd(), _LOG.warning, lambda name: False, self._known
                    )
                    session.models = await session.held.enter_async_context(opening)
                    session.held.push_async_callback(session.domain.close)
            yield session
        finally:
            session.users -= 1
            if not session.users:
                del self._open[loop]
                await session.held.aclose()

    def _session_on(self, loop: asyncio.AbstractEventLoop) -> Session:
        with self._joining:
            if loop not in self._open:
                domain = self._new_domain()
                # Waiting could deadlock: a plain call blocks the loop on which an async one may be running.
                if self._open and domain.spec.max_parallel == 1:
                    raise InputError(
                        "This system's runs go one at a time (it has `reset` or `parallel=1`), and another "
                        "thread is using it. Call it from one thread, or await its async methods."
                    )
                self._open[loop] = Session(domain)
            return self._open[loop]
