"""The one retry policy: pauses that double, with jitter, and never shorter than the server asked for."""

import random
import time
from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 30.0
MAX_RETRY_AFTER = 600.0


class Again(Exception):
    """Raised by an attempt that should be made again. Any other exception is final.

    `wait` is the least pause, in seconds. A `free` retry uses up no attempt and adds no pause of its own:
    it is for an attempt that made progress, or whose request has been changed.
    """

    def __init__(self, problem: str, *, wait: float = 0, free: bool = False) -> None:
        super().__init__(problem)
        self.wait, self.free = wait, free


def retried_sync(attempt: Callable[[], T], attempts: int) -> T:
    """Raises the last `Again` when the attempts are used up."""
    from tenacity import Retrying

    return Retrying(**_policy(attempts))(attempt)


async def retried(attempt: Callable[[], Awaitable[T]], attempts: int = 1) -> T:
    """The same for a coroutine. Tenacity takes over at the first failure, since it is slow to set up."""
    try:
        return await attempt()
    except Again as failure:
        unreported = [failure]
    from tenacity import AsyncRetrying

    async def next_attempt() -> T:
        if unreported:
            raise unreported.pop()
        return await attempt()

    return await AsyncRetrying(**_policy(attempts))(next_attempt)


def _policy(attempts: int) -> dict[str, Any]:
    from tenacity import retry_if_exception_type

    used = 0

    def count(state: "RetryCallState") -> None:
        nonlocal used
        if not _failure(state).free:
            used += 1

    def pause(state: "RetryCallState") -> float:
        failure = _failure(state)
        if failure.free:
            return failure.wait
        doubled = min(FIRST_PAUSE * 2 ** min(used - 1, 20), LONGEST_PAUSE)
        return max(doubled * random.uniform(0.75, 1.25), failure.wait)

    return {
        "retry": retry_if_exception_type(Again),
        "after": count,
        "wait": pause,
        "stop": lambda state: used >= attempts,
        "reraise": True,
    }


def _failure(state: "RetryCallState") -> Again:
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, Again)
    return failure


def retry_after(header: str | None) -> float:
    """Seconds that a Retry-After header asks for, as a number or as a date."""
    if not header:
        return 0.0
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return 0.0
    return min(seconds, MAX_RETRY_AFTER) if seconds > 0 else 0.0
