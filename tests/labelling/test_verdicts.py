"""Each run gets a verdict of its own."""

import asyncio
import json
import random

import pytest

from misstep.records import Action
from misstep.search.repairs import resampled
from misstep.search.settle import settle_injected, settle_natural
from support.cases import Case, replayer_of
from support.ledger import KINDS, Books, play_many, results_in, with_code
from support.runner import requests_of
from support.systems import tool_loop


def adds_or_not(body):
    return "Done." if results_in(body) else [("add", {"name": "right" if body["seed"] % 2 else "wrong"})]


def check_verdicts(runs):
    assert {run.answer for run in runs} == {"Done."}
    found = {("right" in run.tape[0].action.content, run.outcome) for run in runs}
    assert found == {(True, "success"), (False, "failure")}


@pytest.mark.parametrize("kind", KINDS)
def test_a_grader_reads_its_own_runs_environment(kind):
    books = Books(kind, script=adds_or_not, passes=lambda rows: [name for _, name in rows] == ["right"])
    check_verdicts(play_many(books.runner, 30))


def test_a_reset_waits_until_the_run_before_is_graded(tmp_path):
    file, events = tmp_path / "state", []

    def reset(task):
        events.append("reset")
        file.write_text("")

    def system(task, base_url):
        return tool_loop(base_url, task.question, {"add": lambda name: file.write_text(name)})

    async def grade(task, answer):
        await asyncio.sleep(0.005)
        events.append("grade")
        return file.read_text() == "right"

    check_verdicts(play_many(with_code(adds_or_not, system=system, reset=reset, grader=grade), 30))
    assert events == ["reset", "grade"] * 30


def test_a_pure_grader_is_asked_once_for_each_answer(monkeypatch):
    runner, asked = with_code(lambda body: str(35 + body["seed"] % 2)), []
    grade = runner.domain.grader.grade
    monkeypatch.setattr(
        runner.domain.grader, "grade", lambda given: asked.append(given.answer) or grade(given)
    )
    assert {(run.answer, run.outcome) for run in play_many(runner, 10)} == {
        ("35", "success"),
        ("36", "failure"),
    }
    assert sorted(asked) == ["35", "36"]


def test_rubric_verdicts_on_one_answer_are_independent_draws():
    def script(body):
        return json.dumps({"passed": body["seed"] % 2 == 0}) if "response_format" in body else "Done."

    runner = with_code(script, grader={"name": "rubric", "model": "worker", "rubric": "Pass it."})
    runs = play_many(runner, 8)
    replays = asyncio.run(
        replayer_of(runner, runs[0]).arm("confirm", "t", 0, "faulty", Action("Done."), range(16))
    )
    assert len({body["seed"] for body in requests_of(runner) if "response_format" in body}) == 24
    assert {run.outcome for run in runs} == {replay.outcome for replay in replays} == {"success", "failure"}


@pytest.mark.parametrize("origin", ["natural", "injected"])
def test_a_grader_that_flips_a_coin_confirms_no_more_than_alpha(origin):
    coin = random.Random(0)

    async def grade(task, answer):
        return coin.random() < 0.5

    runner = with_code(lambda body: f"Answer {body['seed'] % 4}.", grader=grade)
    failures = [run for run in play_many(runner, 460) if run.outcome == "failure"][:200]

    async def settle(run):
        if origin == "natural":
            return Case.of((await settle_natural(replayer_of(runner, run), [resampled])).verdict)
        return Case.of(await settle_injected(replayer_of(runner, run), 0, Action("Another answer.")))

    async def settle_all():
        return [await settle(run) for run in failures]

    cases = asyncio.run(settle_all())
    confirmed = sum(bool(case.mistakes) for case in cases)
    assert len(cases) == 200 and confirmed <= runner.recipe.replay.alpha * 200
    assert any(case.unresolved == "not_confirmed" for case in cases)
