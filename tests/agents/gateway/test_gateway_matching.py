"""Which changes between runs are a divergence."""

import asyncio
import uuid
from datetime import datetime, timedelta
from itertools import count

import pytest

from support.cases import cases_of
from support.runner import all_stages
from support.systems import ask, echo, last, replay, rollout, runner_of, steps_of


def two_steps(notes):
    """Each episode puts the next note in its first request."""
    notes = iter(notes)
    return lambda task, url: ask(url, "checker", ask(url, "solver", f"Note {next(notes)} here."))


@pytest.mark.parametrize(
    "note",
    [
        lambda n: uuid.uuid4(),
        lambda n: uuid.UUID(int=0xABC << 116 | n).hex,
        lambda n: (datetime(2030, 1, 1) + timedelta(days=n, seconds=n / 7)).isoformat(),
        lambda n: f"12:00:0{n}",
        lambda n: 1_900_000_000.25 + n,
        lambda n: f"call_Ab3dEfGh{n}",
        lambda n: f"<Plan at 0x7f00aa0{n}>",
    ],
)
def test_ids_and_timestamps_may_change(note):
    runner = runner_of(two_steps(map(note, count())), lambda body: "35")
    again = replay(runner, rollout(runner), 1)
    assert (again.run.outcome, again.live_calls) == ("success", 0)


def test_a_taped_reply_quotes_the_id_of_this_run():
    old, new = uuid.uuid4(), uuid.uuid4()
    runner = runner_of(two_steps([old, new]), echo)
    again = replay(runner, rollout(runner), 1)
    assert (again.run.answer, again.live_calls) == (f"re: re: Note {new} here.", 0)


@pytest.mark.parametrize("source", ["resample", "sibling"])
def test_a_repair_from_another_run_quotes_the_id_of_the_failed_one(source):
    def system(task, url):
        order = uuid.uuid4()
        return "35" if ask(url, "clerk", f"Order {order}") == f"Ship {order}" else "0"

    calls = count()

    def clerk(body):
        return last(body).replace("Order", "Cancel" if next(calls) == 1 else "Ship")

    runner = runner_of(system, clerk, rollouts=8, recipe={"replay": {"repairs": [source]}})
    done = asyncio.run(all_stages(runner))
    runs, cases = {run.id: run for run in done["rollouts"].runs}, cases_of(done)
    assert cases and all(case.confirmed for case in cases)
    assert all(
        case.fixed.text == runs[case.run_id].steps[0].content.replace("Cancel", "Ship") for case in cases
    )


def test_ignore_hides_the_users_own_changing_text():
    notes = ["ticket QX-aa", "ticket QX-bb"]
    strict, lenient = (
        runner_of(two_steps(notes), echo, ignore=ignore) for ignore in ([], [r"ticket QX-\w+"])
    )
    assert replay(strict, rollout(strict), 1).run.error == "divergence"
    assert replay(lenient, rollout(lenient), 1).run.answer == "re: re: Note ticket QX-bb here."


def test_an_ignored_counter_does_not_rewrite_the_numbers_of_a_reply():
    runner = runner_of(two_steps([3, 4]), lambda body: "3 * 11 + 2 = 35", ignore=[r"(?<=Note )\d+"])
    assert replay(runner, rollout(runner), 1).run.answer == "3 * 11 + 2 = 35"


def test_a_divergence_names_the_step_and_the_difference():
    moods = iter(["calm", "cross"])

    def system(task, url):
        ask(url, "planner", "Plan.")
        ask(url, "solver", f"You feel {next(moods)}.")
        return ask(url, "checker", "35")

    runner = runner_of(system, echo)
    again = replay(runner, rollout(runner), 2)
    assert (again.run.outcome, again.run.error, again.live_calls) == ("error", "divergence", 0)
    assert again.run.feedback == (
        "step 1 (solver) differs from the tape: messages[0] (user).content "
        "was 'You feel calm.' and is now 'You feel cross.'"
    )


@pytest.mark.parametrize(
    ("second", "told"),
    [
        (["planner"], "step 1 (solver) never came"),
        (["planner", "critic"], "step 1 (solver) differs from the tape: critic acted instead"),
    ],
)
def test_another_route_is_a_divergence(second, told):
    routes = iter([["planner", "solver"], second])
    runner = runner_of(lambda task, url: [ask(url, agent, agent) for agent in next(routes)][-1], last)
    again = replay(runner, rollout(runner), 1).run
    assert again.error == "divergence"
    assert again.feedback.startswith(told)


def test_steps_after_a_substitute_run_live():
    runner = runner_of(two_steps("aa"), echo)
    again = replay(runner, rollout(runner), 0, "35")
    assert (steps_of(again.run), again.live_calls) == ([("solver", "35"), ("checker", "re: 35")], 1)
