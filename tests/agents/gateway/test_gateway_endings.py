"""A run is a failure only where its agents failed."""

import asyncio
import sys
import threading
from contextlib import suppress

import pytest

from misstep.records.errors import InputError, RunError
from support.systems import Refused, ask, ask_async, chat, echo, last, post, replay, rollout, runner_of


def swallowing(call):
    """Like a framework that turns any exception into an answer."""

    def system(task, url):
        with suppress(Exception):
            call(url)
        return "I could not finish."

    return system


def ending(run):
    return run.outcome, run.error, run.feedback


def test_a_swallowed_server_error_is_still_an_error():
    def script(body):
        raise RunError("server", "HTTP 500")

    run = rollout(runner_of(swallowing(lambda url: ask(url, "a", "Hello")), script))
    assert ending(run) == ("error", "server", "HTTP 500")


@pytest.mark.parametrize("tries", [1, 5])
def test_a_swallowed_client_timeout_is_an_error_even_if_retries_use_up_the_steps(tries):
    gave_up = threading.Event()

    async def script(body):
        await asyncio.to_thread(gave_up.wait, 20)
        await asyncio.sleep(0.1)
        return "35"

    def call(url):
        for _ in range(tries):
            with suppress(TimeoutError, Refused):
                ask(url, "a", "Hello", timeout=0.2)
        gave_up.set()

    run = rollout(runner_of(swallowing(call), script, max_steps=2))
    assert ending(run) == ("error", "timeout", "the system's client hung up before the model replied")


def test_the_step_limit_is_a_failure_that_replays():
    def forever(task, url):
        while True:
            ask(url, "a", "Hello")

    for system in (forever, swallowing(lambda url: forever(None, url))):
        runner = runner_of(system, echo, max_steps=3)
        run = rollout(runner)
        assert (*ending(run), len(run.tape)) == ("failure", None, "The agents used up their 3 steps.", 3)
        assert ending(replay(runner, run, 2).run) == ending(run)


def test_a_server_error_beside_the_step_limit_is_an_error():
    asked, limited = threading.Event(), threading.Event()

    async def script(body):
        asked.set()
        await asyncio.to_thread(limited.wait, 20)
        raise RunError("server", "HTTP 500")

    def system(task, url):
        threading.Thread(target=swallowing(lambda url: ask(url, "a", "Hello")), args=(task, url)).start()
        asked.wait(20)
        try:
            ask(url, "b", "Hello")
        finally:
            limited.set()

    assert ending(rollout(runner_of(system, script, max_steps=1))) == ("error", "server", "HTTP 500")


class MaxTurnsExceeded(Exception):
    pass


def raising(error):
    def system(*arguments):
        raise error

    return system


@pytest.mark.parametrize(
    ("system", "keys", "expected"),
    [
        (raising(KeyError("plan")), {}, ("error", "system", "users_code:run raised KeyError: 'plan'")),
        (lambda task, url: sys.exit(3), {}, ("error", "system", "users_code:run raised SystemExit: 3")),
        (raising(MaxTurnsExceeded("10")), {}, ("failure", None, "MaxTurnsExceeded: 10")),
        (raising(KeyError("plan")), {"failure_on": ["LookupError"]}, ("failure", None, "KeyError: 'plan'")),
        (
            lambda task, url: None,
            {},
            ("error", "system", "users_code:run returned NoneType, not the answer as text"),
        ),
        (
            lambda task, url: "35",
            {"reset": raising(OSError("locked"))},
            ("error", "system", "users_code:reset raised OSError: locked"),
        ),
    ],
)
def test_exceptions_and_odd_answers(system, keys, expected):
    assert ending(rollout(runner_of(system, echo, **keys))) == expected


def test_a_crash_is_reported_rather_than_the_calls_that_it_dropped():
    async def script(body):
        await asyncio.sleep(0.5)
        return "35"

    run = rollout(runner_of(lambda task, url: ask(url, "a", "Hello", timeout=0.1), script))
    assert ending(run) == ("error", "system", "users_code:run raised TimeoutError: timed out")


def test_a_system_that_hangs_times_out():
    release = threading.Event()
    run = rollout(runner_of(lambda task, url: release.wait(20), echo, timeout=0.1))
    release.set()
    assert ending(run) == ("error", "timeout", "the system made no call for 0.1 s")


def test_waiting_for_the_model_does_not_count_towards_the_timeout():
    async def script(body):
        await asyncio.sleep(1.5)
        return last(body)

    assert rollout(runner_of(lambda task, url: ask_async(url, "a", "35"), script, timeout=1)).answer == "35"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda url: ask(url, "a", "Hi", model="wroker"),
            "'wroker', which is not in the recipe. Did you mean 'worker'",
        ),
        (lambda url: ask(url, "a", "Hi", n=2), "n > 1"),
        (lambda url: ask(url, "tool:a", "Hi"), "named an agent 'tool:a'"),
        (lambda url: post(f"{url}/responses", {"background": True}), "sets 'background'"),
        (lambda url: post(url.removesuffix("v1") + "api/chat", {}), "called /api/chat"),
    ],
)
def test_a_mistake_in_the_users_code_stops_the_build_even_if_swallowed(call, message):
    with pytest.raises(InputError, match=message):
        rollout(runner_of(swallowing(call), echo))


@pytest.mark.parametrize(
    "call",
    [
        lambda url: post(f"{url}/chat/completions", "{not json"),
        lambda url: post(f"{url}/chat/completions", []),
        lambda url: chat(url, "a", []),
        lambda url: chat(url, "a", ["Hello"]),
    ],
)
def test_a_malformed_request_is_an_error(call):
    assert ending(rollout(runner_of(swallowing(call), echo)))[:2] == ("error", "system")
