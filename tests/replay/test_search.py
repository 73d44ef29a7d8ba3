"""Chains of agents that pass on "ok" or "bad". Each test plants its own culprit."""

import asyncio
import json
import random

import pytest

from misstep.errors import RunError
from misstep.records import Action, Case, Tally, Task
from misstep.replay.cases import propose, settle_injected, settle_natural
from misstep.replay.replayer import Replayer
from misstep.replay.search import Search
from misstep.tape.prefix import Fork
from support.bench import chain_of, make_bench, requests_of, speaker

TASK = Task("t", "Go.", "42")


def world(size, slips, mends=None, analyzer=None, **replay):
    """`slips` and `mends` give each step's chance of turning "ok" to "bad", and back."""

    def script(body):
        if "response_format" in body:
            return json.dumps(analyzer(body["messages"][-1]["content"]))
        _, lines = speaker(body)
        step, bad, draw = len(lines), bool(lines) and "bad" in lines[-1], random.Random(body["seed"]).random()
        bad = draw >= (mends or {}).get(step, 0) if bad else draw < slips.get(step, 0)
        return ("bad" if bad else "ok") + (f" Answer: {7 if bad else 42}" if step == size - 1 else "")

    return make_bench(script, TASK, chain_of(*(f"a{n}" for n in range(size))), replay=replay)


def staged(bench, states):
    """A run that took exactly these turns."""
    run = asyncio.run(bench.play("start")).run
    for step, state in enumerate(states):
        text = state + (f" Answer: {7 if state == 'bad' else 42}" if step == len(run.tape) - 1 else "")
        run = asyncio.run(bench.play(f"stage{step}", Fork(run.tape, step, Action(text)))).run
    return run


def settle(bench, run, siblings=()):
    async def both():
        first = Replayer(bench, run)
        case = await propose(first, siblings)
        second = Replayer(bench, run, first.new_replays)
        case = case if case.unresolved else await settle_natural(second, siblings)
        return case, first.new_replays, second.new_replays

    return asyncio.run(both())


@pytest.mark.parametrize("culprit", [0, 1, 9, 18, 19])
def test_bisection_finds_the_culprit_far_below_the_cost_of_a_scan(culprit):
    bench = world(20, {culprit: 0.4})
    case, searched, confirming = settle(bench, staged(bench, ["ok"] * culprit + ["bad"] * (20 - culprit)))
    assert (case.confirmed, case.step, case.repair_source) == (True, culprit, "resample")
    assert sum(replay.calls for replay in searched + confirming) < 16 * 210 / 3
    assert not {replay.trial for replay in searched} & {case.trial}
    fresh = [replay for replay in confirming if replay.trial == case.trial]
    assert len(fresh) == case.tally.faulty_runs + case.tally.fixed_runs


def test_a_slip_that_the_run_recovered_from_is_not_blamed():
    bench = world(10, {1: 0.3, 7: 0.3}, mends={4: 0.3})
    case, *_ = settle(bench, staged(bench, ["ok", *["bad"] * 3, *["ok"] * 3, *["bad"] * 3]))
    assert (case.confirmed, case.step) == (True, 7)


@pytest.mark.parametrize(("slip", "goes_on_from"), [(0.8, 1), (0.02, None)])
def test_a_confirmed_slip_is_blamed_only_if_the_chance_fell_with_it(slip, goes_on_from):
    bench = world(3, {0: slip}, mends={1: 0.5})
    search = Search(Replayer(bench, staged(bench, ["bad"] * 3)), [])
    assert asyncio.run(search.survived_until(0, Tally(12, 24, 24, 24))) == goes_on_from


def test_of_two_independent_faults_the_first_is_decisive():
    bench = world(8, {2: 0.3, 5: 0.3})
    assert settle(bench, staged(bench, ["ok", "ok", *["bad"] * 6]))[0].step == 2


def test_a_lucky_later_repair_is_not_blamed():
    bench = world(4, {1: 0.3}, mends={3: 0.1})
    assert settle(bench, staged(bench, ["ok", "bad", "bad", "bad"]))[0].step == 1


def test_a_hopeless_run_is_given_up_cheaply():
    bench = world(20, {3: 1.0})
    case, searched, _ = settle(bench, staged(bench, []))
    assert (case.unresolved, case.step) == ("no_chance", None)
    assert sum(replay.calls for replay in searched) < 200


def test_a_failure_that_no_single_step_repairs_stays_unresolved():
    bench = world(4, {0: 1.0, 1: 1.0, 2: 1.0, 3: 1.0}, repairs=["sibling"])
    case, *_ = settle(bench, staged(bench, []), [staged(bench, ["ok"] * 4)])
    assert (case.confirmed, case.unresolved) == (False, "no_single_step")


def test_without_a_chance_the_earliest_rescue_is_decisive():
    bench = world(5, {2: 1.0}, repairs=["sibling"])
    case, *_ = settle(bench, staged(bench, []), [staged(bench, ["ok"] * 5)])
    assert (case.confirmed, case.step, case.repair_source) == (True, 2, "sibling")


def test_the_analyzer_repairs_what_resampling_cannot():
    def analyzer(prompt):
        assert "42" in prompt.partition("The grader said:")[2]
        return {"reason": "It went bad.", "replacement": "ok", "step": 9}

    bench = world(12, {6: 1.0}, analyzer=analyzer, repairs=["resample", "analyzer"])
    case, *_ = settle(bench, staged(bench, []))
    assert (case.confirmed, case.step, case.repair_source, case.reason) == (
        True,
        6,
        "analyzer",
        "It went bad.",
    )


def test_the_analyzer_may_not_hand_over_the_answer():
    bench = world(
        3, {0: 1.0}, analyzer=lambda _: {"reason": "", "replacement": "ok, it is 42"}, repairs=["analyzer"]
    )
    case, *_ = settle(bench, staged(bench, []))
    assert not case.confirmed
    assert "3 rejected for stating the answer" in case.detail


def injected(bench, states, step):
    run = staged(bench, states)
    case = Case("t", run.id, "injected", step, Action("ok"))
    return lambda: asyncio.run(settle_injected(Replayer(bench, run), case))


def test_an_injected_run_that_recovered_and_failed_otherwise_is_not_published():
    bench = world(8, {7: 0.1}, mends={2: 0.15})
    assert injected(bench, ["bad", "bad", *["ok"] * 5, "bad"], 0)().unresolved == "recovered"
    assert injected(bench, ["bad"] * 8, 0)().confirmed


def test_a_fault_that_changes_nothing_is_dropped_at_the_first_look():
    bench = world(3, {2: 0.01}, mends={1: 1.0})
    settle_it = injected(bench, ["bad", "ok", "bad"], 0)
    requests_of(bench).clear()
    assert settle_it().unresolved == "not_confirmed"
    assert len(requests_of(bench)) == 5 * 2 * 2


def test_errors_in_one_arm_leave_the_case_unresolved():
    bench = world(3, {})
    settle_it = injected(bench, ["bad"] * 3, 0)
    engine = bench.caller.models.by_name["worker"].engine
    script = engine.script

    def flaky(body):
        if "bad" in str(body["messages"]) and body["seed"] % 3:
            raise RunError("timeout", "no reply")
        return script(body)

    engine.script = flaky
    assert (settle_it().unresolved, settle_it().p_value) == ("errors", None)
