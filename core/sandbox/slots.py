"""One thread per core starts and watches subprocesses, so the event loop never waits and none pile up."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="misstep-subprocess")


async def in_slot(work: Callable[[threading.Event], T]) -> T:
    """Run `work` when a slot is free. Cancelling sets its event, and waits until it has cleaned up."""
    cancelled = threading.Event()
    queued = _threads().submit(work, cancelled)
    future = asyncio.wrap_future(queued)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        cancelled.set()
        queued.cancel()
        await asyncio.gather(future, return_exceptions=True)
        raise
