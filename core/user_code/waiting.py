"""Lets plain code wait for a coroutine, also in a notebook, whose thread already runs an event loop."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs it on a loop and a thread of its own. Ctrl-C cancels it, and waits until it has cleaned up."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1, "misstep") as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            # The loop is closed already if the work has just ended.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)
            raise
