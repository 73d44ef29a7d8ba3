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
        self.size, self.in_use = size, 0
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    @property
    def backlog(self) -> bool:
        """Whether the waiters would fill every slot again."""
        return len(self._waiting) >= self.size

    @property
    def wanted(self) -> int:
        return self.in_use + len(self._waiting)

    def resize(self, size: int) -> None:
        """Slots in use beyond the new size go as they are released."""
        self.size = size
        self._admit()

    async def acquire(self, priority: float) -> None:
        if self.in_use < self.size:
            self.in_use += 1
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
        self.in_use -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self.in_use < self.size:
            turn = heapq.heappop(self._waiting)[2]
            if not turn.done():
                self.in_use += 1
                turn.set_result(None)
