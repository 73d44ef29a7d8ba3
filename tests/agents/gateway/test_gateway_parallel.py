"""Calls that overlap."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import misstep
from misstep.episodes import prefix
from support.systems import ask, ask_async, last, replay, rollout, runner_of, steps_of


def numbered(hold=None):
    """Every live reply is new. The first call that says `hold[0]` lasts until one says `hold[1]`."""
    numbers, released = count(), threading.Event()

    async def script(body):
        number = next(numbers)
        if hold and last(body) == hold[1]:
            released.set()
        if hold and last(body) == hold[0]:
            await asyncio.to_thread(released.wait, 20)
        return f"{last(body)}#{number}"

    return script


def in_order(orders):
    """Each episode asks its agents in another order, as parallel branches would."""
    orders = iter(orders)

    def system(task, url):
        replies = {agent: ask(url, agent, "same") for agent in next(orders)}
        return ask(url, "judge", f"{replies['a']} {replies['b']}")

    return system


def branches(*episodes):
    """Each episode is a list of branches: a delay, then what that branch's agent says in turn."""
    episodes = iter(episodes)

    def system(task, url):
        def branch(agent, delay, *texts):
            time.sleep(delay)
            return [ask(url, agent, text) for text in texts][-1]

        with ThreadPoolExecutor() as pool:
            running = [pool.submit(branch, *each) for each in next(episodes)]
        return " ".join(each.result() for each in running)

    return system


def test_equal_requests_are_matched_per_agent():
    runner = runner_of(in_order(["ab", "ba"]), numbered())
    again = replay(runner, rollout(runner), 2)
    assert steps_of(again.run) == [("b", "same#1"), ("a", "same#0"), ("judge", "same#0 same#1#2")]
    assert again.live_calls == 0


def test_the_prefix_holds_the_earlier_calls_that_overlapped_the_step():
    episode = [("a", 0, "slow"), ("b", 0.3, "quick", "last")]
    runner = runner_of(branches(episode, episode), numbered(hold=("slow", "last")))
    run = rollout(runner)
    assert steps_of(run) == [("a", "slow#0"), ("b", "quick#1"), ("b", "last#2")]
    again = replay(runner, run, 2, "edited")
    assert steps_of(again.run) == [("a", "slow#0"), ("b", "quick#1"), ("b", "edited")]
    assert (again.fork_step, again.live_calls) == (2, 0)


def test_a_branch_that_races_ahead_waits_for_the_forked_step():
    system = branches([("a", 0, "x"), ("b", 0.3, "y", "z")], [("a", 0.3, "x"), ("b", 0, "y", "z")])
    runner = runner_of(system, numbered())
    again = replay(runner, rollout(runner), 0, "edited")
    assert steps_of(again.run) == [("a", "edited"), ("b", "y#3"), ("b", "z#4")]


def test_a_divergence_frees_the_branches_that_wait(monkeypatch):
    monkeypatch.setattr(prefix, "MAX_WAIT", 15)
    system = branches([("a", 0, "x"), ("b", 0.3, "y")], [("a", 0.3, "other"), ("b", 0, "y")])
    runner = runner_of(system, numbered())
    run, began = rollout(runner), time.monotonic()
    again = replay(runner, run, 0)
    assert (again.run.error, again.live_calls) == ("divergence", 0)
    assert time.monotonic() - began < 10


def test_a_slow_branch_that_differs_after_the_fork_is_a_divergence():
    system = branches([("a", 0, "x"), ("b", 0.3, "y")], [("a", 0.3, "other"), ("b", 0, "y")])
    runner = runner_of(system, numbered())
    assert replay(runner, rollout(runner), 1).run.feedback == (
        "step 0 (a) differs from the tape: messages[0] (user).content was 'x' and is now 'other'"
    )


def test_a_branch_that_blocks_the_forked_step_goes_on(monkeypatch):
    monkeypatch.setattr(prefix, "MAX_WAIT", 0.1)
    ticks, delays = count(), iter([(0, 0.3), (0.05, 0)])

    @misstep.tool
    def tick():
        return f"tick {next(ticks)}"

    async def system(task, url):
        async def asking(delay):
            await asyncio.sleep(delay)
            return await ask_async(url, "a", "x")

        async def blocking(delay):
            await asyncio.sleep(delay)
            return ask(url, "b", tick())

        first, second = next(delays)
        return " ".join(await asyncio.gather(asking(first), blocking(second)))

    runner = runner_of(system, numbered(), tools="taped")
    again = replay(runner, rollout(runner), 0, "edited")
    assert (again.run.answer, again.fork_step) == ("edited tick 1#2", 2)
