import json

import pytest

from misstep.recipe.tasks import TaskSource
from misstep.tasks.source import load_tasks


@pytest.fixture
def one(load):
    def one(preset, **record):
        return load("t.json", json.dumps([record]), preset=preset).tasks[0]

    return one


def run_reference(task):
    hidden = json.loads(task.hidden)
    exec("\n".join([hidden["setup"], task.answer, hidden["tests"]]), {})


@pytest.mark.parametrize(
    ("body", "joined"),
    [
        ("Al has 60. He eats 9.", "Al has 60. He eats 9. How many?"),
        ("Al has 60. If he eats 9", "Al has 60. If he eats 9, how many?"),
        ("Al has 60. Then he eats 9", "Al has 60. Then he eats 9. How many?"),
    ],
)
@pytest.mark.parametrize("answer", [51.0, "51.0", "51"])
def test_svamp(one, body, joined, answer):
    task = one("svamp", ID="chal-1", Body=body, Question="How many?", Answer=answer)
    assert (task.id, task.question, task.answer) == ("chal-1", joined, "51")


def test_gsm8k(one, refusal):
    assert one("gsm8k", question="How many?", answer="2 * 600 = 1200\n#### 1,200").answer == "1200"
    assert "line 1: the answer has no '#### '" in refusal(
        "t.jsonl", '{"question": "q", "answer": 5}', preset="gsm8k"
    )


def test_sanitized_mbpp_shows_only_the_first_assert(one):
    asserts = ["assert half(4) == 2", "assert math.isclose(half(1), 0.5)"]
    code = "def half(x):\n  return x / 2"
    task = one(
        "mbpp", task_id=7, prompt="Halve it.", code=code, test_imports=["import math"], test_list=asserts
    )
    assert (task.id, task.answer) == ("7", code)
    assert task.question == "Halve it.\nYour code should pass this test:\nassert half(4) == 2"
    assert json.loads(task.context) == {"examples": asserts[:1]}
    assert json.loads(task.hidden) == {"setup": "import math", "tests": "\n".join(asserts)}


def test_full_mbpp_fixtures_may_use_the_solution(one):
    code = "class Box:\r\n  size = 3\r\n"
    run_reference(
        one(
            "mbpp",
            task_id=1,
            text="Box.",
            code=code,
            test_setup_code="b = Box()",
            test_list=["assert b.size == 3"],
        )
    )


@pytest.mark.parametrize("body", ["    return 2 * x\n", "    return x\n"])
def test_humaneval(one, body):
    prompt = 'def double(x):\n    """Twice x."""\n'
    test = "def check(candidate):\n    assert candidate(2) == 4\n"
    task = one(
        "humaneval", task_id="H/0", prompt=prompt, canonical_solution=body, test=test, entry_point="double"
    )
    assert (task.id, task.answer, json.loads(task.hidden)["entry_point"]) == ("H/0", prompt + body, "double")
    assert prompt in task.question
    if "2" in body:
        run_reference(task)
    else:
        with pytest.raises(AssertionError):
            run_reference(task)


@pytest.mark.parametrize(
    "layout",
    [
        {"_id": "5a", "context": [["Ur", ["A city.", " Old."]]]},
        {"id": "5a", "context": {"title": ["Ur"], "sentences": [["A city.", " Old."]]}},
    ],
)
def test_hotpotqa(one, layout):
    task = one("hotpotqa", question="Ur?", answer="1,000", supporting_facts=[["Ur", 0]], **layout)
    assert (task.id, task.answer, task.hidden) == ("5a", "1,000", "{}")
    assert json.loads(task.context) == {"paragraphs": [{"title": "Ur", "text": "A city. Old."}]}


def test_a_folder_and_the_recipes_own_credit(load, tmp_path):
    (tmp_path / "train.jsonl").write_text('{"question": "a", "answer": "#### 1"}')
    (tmp_path / "test.jsonl").write_text('{"question": "b", "answer": "#### 2"}')
    loaded = load(".", preset="gsm8k", credit="Us")
    assert (loaded.tasks[0].answer, loaded.origin, loaded.licence, loaded.credit) == (
        "2",
        "gsm8k",
        "MIT",
        "Us",
    )


def test_the_wrong_file_for_a_preset(refusal):
    assert "Is this the right file for the preset?" in refusal(
        "t.csv", "question,answer\na,1\n", preset="svamp"
    )


@pytest.mark.parametrize(
    ("preset", "count"),
    [("svamp", 1000), ("gsm8k", 1319), ("mbpp", 427), ("humaneval", 164), ("hotpotqa", 100)],
)
def test_the_public_sets_load_whole(shared_data, preset, count):
    loaded = load_tasks(TaskSource(preset=preset, path=f"tasks/{preset}"), shared_data, 0)
    assert (len({task.id for task in loaded.tasks}), loaded.warnings) == (count, ())
    assert load_tasks(TaskSource(preset=preset, path="tasks"), shared_data, 0) == loaded
    if preset in ("svamp", "gsm8k"):
        assert all(str(int(task.answer)) == task.answer for task in loaded.tasks)
