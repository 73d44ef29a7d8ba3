import random
from dataclasses import replace

import numpy as np
import pytest

from misstep.records import Hint, Searched, Vote
from misstep.records.schemas import from_rows, to_rows
from misstep.search import hints
from misstep.search.priors import Prior, learn, teachers_of
from support.chains import settle, staged, world

SIZE = 20
TRUSTING = Prior(coefficients={f"judge {seat}": 1.0 for seat in range(3)})


def record(culprit, named=None):
    """A search that probed every step three times."""
    wins = [3 * (at <= culprit) for at in range(SIZE)]
    own = tuple(Hint(source, *each) for source, steps in (named or {}).items() for each in steps.items())
    return Searched("t", "r", (), own, tuple(wins), tuple(3 - won for won in wins), culprit)


def failure(culprit, **replay):
    runner = world(SIZE, {culprit: 0.3}, **replay)
    return runner, staged(runner, ["ok"] * culprit + ["bad"] * (SIZE - culprit))


def votes_for(run, step):
    return [Vote("t", run.id, seat, "worker", "whole", step) for seat in range(3)]


def cost(replays):
    return sum(replay.calls for replay in replays)


@pytest.fixture
def judges_always_heard(monkeypatch):
    monkeypatch.setattr(hints, "WITHOUT_JUDGES", 2**64)


def test_a_task_learns_only_from_whole_earlier_waves():
    assert [teachers_of(at) for at in (0, 7, 8, 71, 72, 1999, 2000, 10**6)] == [0, 0, 8, 8, 72, 72, 216, 216]


def test_the_prior_learns_where_drops_fall_and_rules_out_no_step():
    places = learn([record(0)] * 30).places(SIZE, {})
    assert places[0] > 0.5
    assert places.min() >= 0.05 / SIZE
    assert learn([]) == Prior()


def test_a_judge_earns_its_weight_by_its_record():
    rng = random.Random(0)
    culprits = [rng.randrange(SIZE) for _ in range(40)]
    prior = learn(
        [record(at, {"judge 0": {at: 1.0}, "judge 1": {rng.randrange(SIZE): 1.0}}) for at in culprits]
    )
    good, useless = (prior.places(SIZE, {f"judge {seat}": {7: 1.0}})[7] for seat in range(2))
    assert good > 0.5
    assert useless < 0.12
    assert not Prior().trusts("judge 0")


def test_a_search_record_survives_being_stored():
    stored = record(3, {"tracer": {2: 0.25, 3: 0.75}})
    assert from_rows(Searched, to_rows(Searched, [stored])) == [stored]


@pytest.mark.usefixtures("judges_always_heard")
def test_a_right_hint_makes_the_search_cheaper():
    hinted = plain = 0
    for culprit in (3, 6, 8, 11, 13):
        runner, run = failure(culprit)
        case, searched, _ = settle(runner, run, votes=votes_for(run, culprit), prior=TRUSTING)
        assert (case.step, case.steered_by) == (culprit, ("judges",))
        hinted, plain = hinted + cost(searched), plain + cost(settle(runner, run)[1])
    assert hinted < 0.9 * plain


@pytest.mark.usefixtures("judges_always_heard")
@pytest.mark.parametrize("named", [2, 8, 10, 17])
def test_trusted_judges_that_agree_on_a_wrong_step_do_not_move_the_label(named):
    runner, run = failure(9)
    case, *_ = settle(runner, run, votes=votes_for(run, named), prior=TRUSTING)
    assert (case.confirmed, case.step) == (True, 9)


def test_judges_with_no_record_are_noted_and_not_followed():
    runner, run = failure(9)
    case, searched, _ = settle(runner, run, votes=votes_for(run, 2))
    assert case.steered_by == ()
    assert searched == settle(runner, run)[1]


def test_a_share_of_searches_never_hears_the_judges():
    _, run = failure(9)
    steered = [hints.steering({"judge 0": {1: 1.0}}, TRUSTING, replace(run, id=str(n))) for n in range(500)]
    assert 0.75 < np.mean([each == ("judges",) for each in steered]) < 0.85


def test_the_tracer_steers_the_search(monkeypatch):
    runner, run = failure(13)
    plain = cost(settle(runner, run)[1])
    runner.domain.tracer = "a tracer's folder"
    monkeypatch.setattr(
        "misstep.labelling.hints.step_probabilities", lambda *_: [float(at == 13) for at in range(SIZE)]
    )
    case, searched, _ = settle(runner, run, prior=Prior(coefficients={"tracer": 1.5}))
    assert (case.step, case.steered_by) == (13, ("tracer",))
    assert cost(searched) < plain
