"""Errors that go with one outcome must not turn into a finding."""

import random

import pytest

from misstep.records import Replay, Tally, Task
from misstep.records.errors import RunError
from misstep.search.confirm import at_worst
from misstep.search.lost import require_sound_label
from misstep.search.protocol import Inconclusive
from support.controlled import QUIET, label_here
from support.runner import chain_of, make_runner, reference_to, speaker


@pytest.mark.parametrize("chance", [0.15, 0.5])
def test_a_grader_that_times_out_only_on_right_answers_gives_errors(chance):
    def script(body):
        _, lines = speaker(body)
        right = "42" in lines[-1] if lines else random.Random(body["seed"]).random() < chance
        return f"Answer: {42 if right else 7}"

    def grade(task, answer):
        if "42" in answer:
            raise RunError("timeout", "the grader took too long")
        return False

    domain = chain_of(*"abcd") | {"grader": reference_to(grade), "rollouts": 12}
    found = label_here(make_runner(script, Task("t", "Go.", "42"), domain, **QUIET), tasks=6)
    timed_out = {each.task_id for each in (*found.replays, *found.runs) if each.error}
    assert timed_out
    assert {case.unresolved for case in found.cases if case.task_id in timed_out} == {"errors"}


def test_a_lead_that_the_errors_could_explain_is_no_lead():
    counted = Tally(faulty_successes=0, faulty_runs=18, fixed_successes=9, fixed_runs=24)
    assert counted.effect > 0.3 > at_worst(counted, 24).effect


def probes(step, *outcomes):
    def error(outcome):
        return "timeout" if outcome == "error" else None

    return [
        Replay("t", "r", "search", step, "resampled", "p", n, each, "", 1, error=error(each), detail="slow")
        for n, each in enumerate(outcomes)
    ]


def test_a_label_needs_most_of_its_probes_on_either_side():
    before = probes(0, "success", "success", "error", "failure")
    require_sound_label([*before, *probes(3, "failure", "failure", "error")], 1)
    with pytest.raises(Inconclusive, match="timeout: slow"):
        require_sound_label([*before, *probes(3, "failure", "error", "error")], 1)
