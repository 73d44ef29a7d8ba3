"""Graders that hand the decision to a model or to the user's function."""

import asyncio
import sys

import pytest

from misstep.graders import Grade, Submission, make_grader
from misstep.models.protocols.chat import write_request
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import InputError, RunError

TASK = Task("t1", "Name a colour.", "teal")
OWN = """
from misstep.graders import Grade
def plain(task, answer): return task.answer in answer
async def detailed(task, answer): return Grade(False, f"{task.id} wants {task.answer}")
def score(task, answer): return 0.5
def broken(task, answer): raise ValueError("no table")
def exhausted(task, answer): return next(iter([]))
def short(answer): return True
"""


def by_rubric(reply, asked):
    async def ask(model, request):
        asked.append((model, write_request(request)))
        return reply

    grader = make_grader(GraderSpec(name="rubric", model="judge", rubric="Any {colour} passes."))
    return asyncio.run(grader.grade(Submission(TASK, "loud", ask=ask)))


def test_rubric_asks_the_named_model():
    asked = []
    assert by_rubric('{"reason": "No colour.", "passed": false}', asked) == Grade(False, "No colour.")
    [(model, body)] = asked
    system, user = (message["content"] for message in body["messages"])
    assert (model, body["response_format"]["type"]) == ("judge", "json_schema")
    assert "Any {colour} passes." in system
    assert (
        user
        == "<task>\nName a colour.\n</task>\n\n<reference>\nteal\n</reference>\n\n<answer>\nloud\n</answer>"
    )
    assert by_rubric('<think>Hm.</think>\n```json\n{"passed": true}\n```', asked) == Grade(True)


@pytest.mark.parametrize("reply", ["Looks fine.", '{"passed": "no"}', '{"reason": "cut', "[]"])
def test_unparseable_verdict_is_an_error(reply):
    with pytest.raises(RunError, match=r"^grader: model 'judge' gave no verdict"):
        by_rubric(reply, [])


def test_rubric_needs_its_settings():
    with pytest.raises(InputError, match="needs a model and a rubric"):
        make_grader(GraderSpec(name="rubric", model="judge")).check([TASK])


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_graders.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)

    def grade(name, answer=""):
        grader = make_grader(GraderSpec(name=f"own_graders:{name}"))
        grader.check([TASK])
        return asyncio.run(grader.grade(Submission(TASK, answer)))

    yield grade
    sys.modules.pop("own_graders", None)


def test_own_grader(own):
    assert (own("plain", "dark teal"), own("plain", "red")) == (Grade(True), Grade(False))
    assert own("detailed") == Grade(False, "t1 wants teal")
    with pytest.raises(InputError, match=r"own_graders:short must take \(task, answer\)"):
        own("short")


@pytest.mark.parametrize(
    ("name", "detail"),
    [("score", "not float"), ("broken", "ValueError: no table"), ("exhausted", "StopIter")],
)
def test_own_grader_that_breaks_is_an_error(own, name, detail):
    with pytest.raises(RunError, match=f"^grader: own_graders:{name} .*{detail}"):
        own(name)
