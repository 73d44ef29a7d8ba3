"""A concurrency limit that serves the most urgent waiter first."""

import asyncio
import heapq
from itertools import count


class Slots:
    """Like a semaphore, with priorities.

    Early tasks go first, so they finish while their prompts are still in the server's prefix cache,
    and a build that stops early has whole labels rather than many beginnings.
    """

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    @property
    def backlog(self) -> bool:
        """Whether the waiters would fill every slot again."""
        return len(self._waiting) >= self.size

    async def acquire(self, priority: int) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (priority, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        while self._waiting:
            turn = heapq.heappop(self._waiting)[2]
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1
