"""A system's `env` in a workspace. Each call is a step, and a replay's prefix runs none."""

import asyncio
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from misstep.agents.gateway.session import Session
from misstep.agents.gateway.taped import call_on_tape, outside_steps
from misstep.environments.workspace.shell import Result
from misstep.environments.workspace.workspace import Workspace
from misstep.records.errors import RunError
from misstep.user_code.threads import Raised, in_thread

Where = str | os.PathLike[str]


class TapedWorkspace:
    def __init__(self, workspace: Workspace, session: Session) -> None:
        self._workspace, self._session = workspace, session
        self._one_at_a_time = threading.Lock()
        self._closed = False

    def run(self, command: str, timeout: float | None = None) -> Result:
        """The step holds the result as text, which is what faults change and judges read."""

        def bash(command: str) -> str:
            return str(self._call(partial(self._workspace.run, command, timeout)))

        return Result.of(self._step(bash, command))

    def read(self, path: Where) -> str:
        def read(path: str) -> str:
            return str(self._call(partial(self._workspace.read, path)))

        return self._step(read, os.fspath(path))

    def write(self, path: Where, text: str) -> None:
        def write(path: str, text: str) -> str:
            self._call(partial(self._workspace.write, path, text))
            return f"Wrote {path}."

        self._step(write, os.fspath(path), text)

    def close(self) -> None:
        """A thread that outlives its system must not change the files while they are graded."""
        self._closed = True

    def _step(self, function: Callable[..., str], *arguments: str) -> str:
        self._require_open()
        if outside_steps():
            return function(*arguments)
        session, output = self._session, ""
        with self._one_at_a_time:
            try:
                output = str(call_on_tape(session, function, arguments, {}))
                return output
            finally:
                session.loop.call_soon_threadsafe(session.pending.in_workspace, arguments, output)

    def _call(self, function: Callable[[], Any]) -> Any:
        """Its time is not the system's own, and a broken sandbox ends the run even if the system goes on."""

        async def served() -> Any:
            self._require_open()
            with self._session.serving():
                result = await in_thread(function)
                if isinstance(result, Raised):
                    raise result.error
                return result

        return asyncio.run_coroutine_threadsafe(served(), self._session.loop).result()

    def _require_open(self) -> None:
        if self._closed:
            raise RunError("system", "`env` was used after the system had returned")
