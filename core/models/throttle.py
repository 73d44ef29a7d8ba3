"""Spaces the requests to one server: by the recipe's limits, and by the server's own refusals."""

import asyncio
import math
from collections import deque
from contextlib import suppress

LONGEST_GAP = 10.0
# A refusal widens the gap between requests and each request narrows it, so about one in twenty is refused.
_WIDER, _NARROWER = 1.3, 0.985
# While a server refuses one request after another, the pause begins at this and grows by this factor.
_FIRST_PAUSE, _LONGER = 0.05, 1.5
# If a request that went early is refused, the limit is one of rate. None goes early for this many slowings.
_PACED_FOR = 20
_ALONE_FOR = 1.0


def _now() -> float:
    return asyncio.get_running_loop().time()


class Throttle:
    """Holds nothing back until there is a limit, or until the server refuses a request for its rate.

    A server may limit requests a second or requests at once, and does not say which. So a request goes when
    the gap since the last has passed or, early, as soon as fewer are in flight than at the last refusal.
    """

    def __init__(
        self, requests_per_minute: float | None = None, tokens_per_minute: float | None = None
    ) -> None:
        self.share = 1.0
        """This process's part of the two limits."""
        self._least_gap = 60 / (requests_per_minute or math.inf)
        self._tokens_per_second = (tokens_per_minute or math.inf) / 60
        self.counts_tokens = tokens_per_minute is not None
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()
        self._recent: deque[float] = deque()
        self._gap = self._pause = 0.0
        self._paced_until = self._allowed_from = self._tokens_until = -math.inf
        self._sent = self._in_flight = self._in_flight_when_refused = 0
        self._first_after_slowing = self._last_early = -1
        self._paced_for = 0
        self._refusing_since: float | None = None

    @property
    def refused_for(self) -> float:
        """Seconds in which no request was accepted, less the first wait that the server asked for."""
        return 0.0 if self._refusing_since is None else _now() - self._refusing_since

    async def begin(self, tokens: float = 0) -> int:
        """Returns a request's number when it may be sent. `end` must follow."""
        async with self._queue:
            now = _now()
            while (left := self._next() - now) > 1e-6:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await self._changed.wait()
                now = _now()
            if now < self._paced_until - 1e-6:
                self._last_early = self._sent
            # The first request after a pause goes alone, since some servers count refused requests too.
            alone = min(self._pause / 2, _ALONE_FOR) if self._sent == self._first_after_slowing else 0
            self._gap *= _NARROWER
            self._paced_until = _after(self._paced_until, now, max(self._gap, alone))
            self._allowed_from = _after(self._allowed_from, now, self._least_gap / self.share)
            self._tokens_until = max(self._tokens_until, now - 1)
            self.charge(tokens)
            self._recent.append(now)
            while self._recent[0] < now - 1:
                self._recent.popleft()
            self._in_flight += 1
            self._sent += 1
            return self._sent - 1

    def end(self) -> None:
        self._in_flight -= 1
        self._changed.set()

    def charge(self, tokens: float) -> None:
        """Negative where a request took fewer than `begin` was told."""
        self._tokens_until += tokens / (self._tokens_per_second * self.share)
        self._changed.set()

    def accepted(self) -> None:
        self._refusing_since = None

    def refused(self, number: int, retry_after: float) -> None:
        """Follows `end`. Requests that were sent before the last slowing do not slow it again."""
        now = _now()
        self._allowed_from = max(self._allowed_from, now + retry_after)
        if self._refusing_since is None:
            self._refusing_since = now + retry_after
        if number == self._last_early:
            self._paced_for = _PACED_FOR
        self._in_flight_when_refused = 0 if self._paced_for else self._in_flight
        if number < self._first_after_slowing:
            return
        self._paced_for = max(self._paced_for - 1, 0)
        if number == self._first_after_slowing:
            self._pause = min(max(self._pause * _LONGER, _FIRST_PAUSE), LONGEST_GAP)
        else:
            self._pause = self._gap = min(max(self._gap * _WIDER, 0.5 / len(self._recent)), LONGEST_GAP)
        self._first_after_slowing, self._paced_until = self._sent, now + self._pause

    def _next(self) -> float:
        allowed = max(self._allowed_from, self._tokens_until)
        if self._in_flight < self._in_flight_when_refused:
            return allowed
        return max(allowed, self._paced_until)


def _after(due: float, now: float, gap: float) -> float:
    """A request that a busy machine sent a little late does not delay the next."""
    if 0 <= now - due < min(gap, 0.02):
        return due + gap
    return now + gap
