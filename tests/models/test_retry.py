import asyncio
import time

import pytest

from misstep.models.retry import Again, retried, retried_sync


@pytest.fixture(params=["sync", "async"])
def run(request, monkeypatch):
    """Makes attempts that raise these errors in turn. Gives the outcome, and the pauses."""
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr("random.uniform", lambda low, high: 1)

    def run(errors, attempts):
        def attempt():
            if errors:
                raise errors.pop(0)
            return "done"

        async def async_attempt():
            return attempt()

        try:
            if request.param == "sync":
                return retried_sync(attempt, attempts), pauses
            return asyncio.run(retried(async_attempt, attempts)), pauses
        except (Again, ValueError) as error:
            return str(error), pauses

    return run


def test_pauses_double_up_to_a_limit_and_the_last_failure_is_raised(run):
    assert run([Again(str(n)) for n in range(20)], 10) == ("9", [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30])


def test_the_wait_that_a_server_asks_for_is_the_least(run):
    assert run([Again("", wait=90), Again("", wait=0.1)], 3) == ("done", [90, 0.5])


def test_a_free_retry_uses_no_attempt_and_lengthens_no_pause(run):
    assert run([Again("", free=True), Again("", wait=3, free=True), Again("")], 2) == ("done", [0, 3, 0.25])


def test_any_other_error_is_final(run):
    assert run([Again(""), ValueError("final")], 5) == ("final", [0.25])


def test_a_later_attempt_can_be_cancelled():
    errors = [Again("", free=True)]

    async def attempt():
        if errors:
            raise errors.pop()
        await asyncio.sleep(600)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(retried(attempt, 5), 0.2))
