import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from misstep.reading import limits
from misstep.recipe.tasks import TaskSource
from misstep.records.errors import InputError
from misstep.tasks.source import defaults_for, load_tasks

THREE = "question,answer\na,1\nb,2\nc,3\n"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"preset": "svamp"}, ("numeric", "math")),
        ({"preset": "GSM8K"}, ("numeric", "math")),
        ({"generator": "word_problems"}, ("numeric", "math")),
        ({"preset": "mbpp"}, ("tests", "code")),
        ({"preset": "humaneval"}, ("tests", "code")),
        ({"preset": "hotpotqa"}, ("f1", "search")),
        ({"generator": "support_requests"}, ("support", "support")),
        ({"path": "absent.csv", "tests": "checks"}, ("tests", "code")),
        ({"path": "absent.csv"}, (None, None)),
    ],
)
def test_defaults(keys, expected):
    assert defaults_for(TaskSource(**keys)) == expected


@pytest.mark.parametrize(
    ("keys", "nearest"), [({"preset": "svmp"}, "svamp"), ({"generator": "wordproblems"}, "word_problems")]
)
def test_an_unknown_name_suggests_the_nearest(tmp_path, keys, nearest):
    with pytest.raises(InputError, match=f"Did you mean '{nearest}'"):
        load_tasks(TaskSource(**keys), tmp_path, 0)


def test_named_columns_and_what_the_card_gets(load):
    content = "Key,Problem Text,Gold,Topic,secret\nk1,Two and two?,4,sums,x\n"
    loaded = load(
        "t.csv", content, id="key", question="problem_text", answer="Gold", context=["topic"], licence="MIT"
    )
    (task,) = loaded.tasks
    assert (task.id, task.question, task.answer, task.context) == (
        "k1",
        "Two and two?",
        "4",
        '{"topic":"sums"}',
    )
    assert (loaded.origin, loaded.licence, loaded.credit, loaded.endless) == ("t.csv", "MIT", None, False)


def test_a_named_id_column_must_exist(refusal):
    assert "no column 'taskid'. Did you mean 'task_id'?" in refusal(
        "t.csv", "task_id,question,answer\n1,a,2\n", id="taskid"
    )


def test_offset_and_limit(read, refusal):
    assert [task[1] for task in read("t.csv", THREE + "a bad row\n", offset=1, limit=2)] == ["b", "c"]
    assert "tasks.offset is 3, but there are only 3 rows" in refusal("t.csv", THREE, offset=3)


def test_made_up_ids_survive_appending_and_reordering(read):
    assert set(read("t.csv", THREE)) < set(read("t.csv", "question,answer\nc,3\nd,4\na,1\nb,2\n"))


def test_repeated_questions_without_ids(load, refusal):
    loaded = load("t.csv", THREE + "a,1\n")
    assert len(loaded.tasks) == 3
    assert "row 5: repeats row 2, and is left out" in loaded.warnings[0]
    assert "row 5: row 2 has the same question and another answer" in refusal("t.csv", THREE + "a,9\n")
    assert len(load("t.csv", "question,answer,page\na,1,x\na,2,y\n", context=["page"]).tasks) == 2


def test_paths(load, refusal, tmp_path, monkeypatch):
    load("tasks.csv", THREE)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load("~/tasks.csv").origin == load(".").origin == "tasks.csv"
    assert "Did you mean 'tasks.csv'?" in refusal("task.csv")
    load("more.csv", THREE)
    assert "several task files (more.csv, tasks.csv)" in refusal(".")
    assert "cannot be opened" in refusal("x" * 5000)


def test_a_key_that_does_nothing_is_warned_of(load):
    assert load("t.csv", THREE, split="test").warnings == (
        "tasks.split is ignored, since it applies only to the Hub.",
    )


@pytest.mark.parametrize(
    "tests",
    [
        ["assert f(1) == 2", "assert f(2) == 3"],
        "assert f(1) == 2\r\nassert f(2) == 3\n",
        "['assert f(1) == 2', 'assert f(2) == 3']",
    ],
)
def test_a_tests_column_is_hidden_and_needs_no_answer(load, tests):
    (task,) = load("t.jsonl", json.dumps({"question": "Write f.", "checks": tests}), tests="checks").tasks
    assert json.loads(task.hidden) == {"setup": "", "tests": "assert f(1) == 2\nassert f(2) == 3"}
    assert (task.answer, task.context) == ("", "{}")


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ([], "the tests are missing"),
        ("assert f(1) ==", "the tests are not Python"),
        ("f(1) == 2", "never check anything"),
        ("def test_f():\n    assert f(1) == 2", "never check anything"),
        ([{"in": 1, "out": 2}], "must be a text or a list of texts"),
    ],
)
def test_tests_that_cannot_grade_are_refused(refusal, tests, message):
    assert message in refusal("t.jsonl", json.dumps({"question": "Write f.", "tests": tests}), tests="tests")


def test_size_limits(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    big = "question,answer\n" + "q" * 60_000 + ",1\n"
    assert "t.csv: larger than the limit" in refusal("t.csv", big)
    assert "once unpacked" in refusal("t.csv.gz", gzip.compress(big.encode()))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", big)
    assert "once unpacked" in refusal("t.xlsx", file.getvalue())
    pq.write_table(pa.table({"question": [big], "answer": [1]}), file := io.BytesIO(), compression="zstd")
    assert "once unpacked" in refusal("t.parquet", file.getvalue())
    monkeypatch.setattr(limits, "MAX_TASKS", 2)
    assert "more than the limit of 2 tasks" in refusal("t.csv", THREE)


def test_field_limits(load, refusal):
    assert len(load("t.csv", "question,answer\n" + "q" * 200_000 + ",1\n").tasks[0].question) == 200_000
    long = "q" * (limits.MAX_FIELD + 1)
    assert "row 2: a value is longer than the limit" in refusal("t.csv", f"question,answer\n{long},1\n")
    assert "the question is longer than the limit" in refusal(
        "t.json", json.dumps({"question": long, "answer": 1})
    )
    deep = '{"question": "q", "answer": 1, "c": ' + "[" * 70 + "]" * 70 + "}"
    assert "nested more than 64 levels" in refusal("t.json", deep, context=["c"])
