import asyncio
import json

import pytest

from misstep.analysis.scoring.predictions import read_predictions
from misstep.analysis.scoring.score import score
from misstep.pipelines.cli.diagnose import diagnose
from misstep.recipe.recipe import Recipe
from misstep.records import Step, Task
from misstep.records.errors import InputError, RunError
from misstep.training.diagnosis_jobs import DiagnosisJob, diagnosis_recipe, run_diagnosis
from misstep.training.failed_runs import Diagnosis, FailedRun, from_traces
from misstep.training.retry import Retried, gain_of
from support import sums
from support.cli import misstep, rows, write_recipe
from support.runner import chain_of, make_runner, requests_of
from support.server import ScriptedServer

TASK = Task("t", "What is 6 times 7?", "42")
SUBJECT = FailedRun("r", TASK.question, [Step(0, "solver", "message", "Answer:\n13")], "13", "d", TASK)
ADVICE = "An earlier attempt failed"


def heeds_advice(body):
    if "response_format" not in body and body["messages"][0]["content"].startswith("Say in one"):
        view = body["messages"][-1]["content"]
        return sums.right_plan(view) if ADVICE in view else sums.right_plan(view).replace("add", "subtract")
    return sums.script(body)


def test_a_panel_diagnoses_a_release_and_its_feedback_helps(release, tmp_path):
    with ScriptedServer(heeds_advice) as server:
        recipe = write_recipe(tmp_path, server.url)
        options = ("--split", "all", "--retry", "--runs", 2, "--json", "--out", tmp_path / "d.jsonl")
        summary = json.loads(misstep("diagnose", release.path, "--recipe", recipe, *options).stdout)
    failures = rows(release.path, "failures")
    natural = [row for row in failures + rows(release.path, "unresolved") if row["origin"] == "natural"]
    lines = [json.loads(line) for line in (tmp_path / "d.jsonl").read_text().splitlines()]
    retried = [line for line in lines if "retry" in line]
    assert {line["id"] for line in retried} == {row["id"] for row in natural}
    assert {(line["step"], line["agent"], line["reason"]) for line in retried} == {
        (0, "planner", "Step 0 is off.")
    }
    result = score(release, read_predictions(tmp_path / "d.jsonl"), "all")
    assert (result.missing, result.slices["origin"]["natural"].step_accuracy) == (0, 1)
    gain = summary["retry"]
    assert (gain["plain"], gain["with_feedback"], gain["gain"], gain["runs"]) == (0, 1, 1, 2 * len(natural))
    assert 0 < gain["low"] < 1


def job(script, diagnosis=None, failed=SUBJECT, **domain):
    runner = make_runner(script, TASK, chain_of("solver") | domain)
    found, retried = asyncio.run(run_diagnosis(runner, DiagnosisJob(failed, diagnosis, 3)))
    return found, retried, [body["messages"][-1]["content"] for body in requests_of(runner)]


def advisable(body):
    return "42" if ADVICE in body["messages"][-1]["content"] else "13"


def test_feedback_is_one_comment_line_after_the_question():
    _, retried, asked = job(advisable, Diagnosis("r", 0, "solver", "It adds."))
    feedback = (
        '# An earlier attempt failed because of a step by solver. The step was: "Answer: 13" '
        'What was wrong: "It adds." Avoid that mistake.'
    )
    assert retried == Retried(feedback, False, runs=3, plain_successes=0, feedback_successes=3, errors=0)
    assert sorted(asked) == [TASK.question] * 3 + [f"{TASK.question}\n\n{feedback}"] * 3


def test_feedback_never_states_the_gold_answer():
    _, retried, asked = job(advisable, Diagnosis("r", 0, "solver", "It says 13 where 42 is right."))
    assert retried.withheld and retried.feedback and not any("42" in text for text in asked)


def test_the_grader_does_not_read_the_feedback():
    _, _, asked = job(advisable, Diagnosis("r", 0, "solver"), grader={"name": "rubric", "model": "worker"})
    graded = [text for text in asked if not text.startswith(TASK.question)]
    assert graded and not any(ADVICE in text for text in graded)


def test_an_error_is_no_success_and_gives_no_gain():
    def script(body):
        if ADVICE in body["messages"][-1]["content"]:
            raise RunError("server", "down")
        return "42"

    _, retried, _ = job(script, Diagnosis("r", 0, "solver"))
    assert (retried.runs, retried.plain_successes, retried.errors) == (3, 3, 3)
    assert gain_of([(SUBJECT, retried)]) is None


def test_the_interval_of_the_gain_allows_for_what_errors_hide():
    def gain(errors):
        retried = Retried("advice", False, 100, 50, 70, errors)
        return gain_of([(FailedRun("r", str(n), [], ""), retried) for n in range(20)])

    assert gain(0).low > 0 > gain(30).low
    assert gain(30).low == pytest.approx(gain(0).low - 0.3)


def test_a_panel_without_a_quorum_names_nothing_and_gains_nothing():
    found, retried, _ = job(lambda body: "42")
    assert (found.step, found.notes) == (None, {"votes": [None] * 3, "abstention": "no_consensus"})
    assert (retried.feedback, retried.plain_successes, retried.feedback_successes) == (None, 3, 3)


def test_the_gain_is_a_paired_mean_over_tasks():
    def result(question, plain, helped):
        return FailedRun("r", question, [], ""), Retried("advice", False, 100, plain, helped, 0)

    gain = gain_of([result("a", 0, 10), result("a", 20, 30), result("b", 10, 40), result("c", 10, 60)])
    assert (gain.tasks, gain.plain, gain.gain) == pytest.approx((3, 0.1, 0.3))
    assert gain.high == pytest.approx(0.3 + 4.3027 * 0.2 / 3**0.5, abs=1e-4)
    alone = gain_of([result("a", 0, 100)])
    assert (alone.low, alone.high) == (-1, 1)


def test_judging_alone_starts_only_the_judges_model():
    domains = {"d": {"tasks": {"path": "absent.csv"}, "system": "absent:run", "tools": "live"}}
    keys = {
        "name": "t",
        "models": {"big": {}, "judge": {}},
        "domains": domains,
        "judges": {"models": ["judge"]},
    }
    recipe = Recipe.model_validate(keys)
    assert diagnosis_recipe(recipe, [FailedRun("r", "q", [], "")], judged=True).used_models == ["judge"]
    with pytest.raises(InputError, match="no domain 'other'"):
        diagnosis_recipe(recipe, [FailedRun("r", "q", [], "", "other", TASK)], judged=True)


def test_trace_files_are_read_and_bad_records_reported(tmp_path):
    chat = {"messages": [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "13"}]}
    (tmp_path / "log.jsonl").write_text(json.dumps(chat) + '\n{"neither": 1}\n')
    said = []
    (failed,) = from_traces([tmp_path], said.append)
    assert (failed.question, [step.content for step in failed.steps]) == ("Add.", ["13"])
    assert len(said) == 1 and "line 2" in said[0]


def test_options_that_do_not_go_together(release, tmp_path):
    recipe = write_recipe(tmp_path, "http://127.0.0.1:1/v1", judges={"models": []})
    for paths, options, message in [
        ([release.path], {}, "Say who diagnoses"),
        ([release.path], {"tracer": "t", "retry": True}, "--retry needs --recipe"),
        ([release.path], {"tracer": "t", "recipe": recipe}, "only with --retry"),
        ([release.path], {"tracer": "t", "out": tmp_path}, "is a folder"),
        ([release.path], {"recipe": recipe, "split": "all"}, "has no judges"),
        ([release.path, tmp_path], {"tracer": "t"}, "one release by itself"),
        ([tmp_path], {"recipe": recipe, "retry": True}, "--retry needs a release"),
    ]:
        with pytest.raises(InputError, match=message):
            diagnose(paths, **options)
