"""Multiple choice, mathematics, SQL and tool calls: what the agents are shown, and which grader is chosen."""

import asyncio
import json

import fsspec
import pytest

from misstep.environments.opened import opened
from misstep.graders import Submission
from misstep.labelling.job import RecipeDomain
from misstep.pipelines.projects import load_project
from misstep.records import TaskView
from misstep.records.errors import InputError
from support.stored import FIXTURES

CASES = FIXTURES / "cases" / "tasks"
SHOWN = "Which?\n\nA. Neon\nB. Iron\nC. Sulphur"
OPTIONS = ["Neon", "Iron", "Sulphur"]


def project_of(path, **domain):
    tasks = {"path": str(path)} | domain.pop("tasks", {})
    return load_project({"name": "n", "models": {"m": {}}, "domains": {"d": {"tasks": tasks} | domain}})


def written(tmp_path, *rows):
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "t.jsonl"


@pytest.mark.parametrize(
    ("name", "grader", "answers"),
    [
        ("choices-letter.jsonl", "choice", ["B", "A"]),
        ("choices-index.jsonl", "choice", ["B", "A"]),
        ("latex.jsonl", "math", ["\\frac{3}{2}", "(3,5)", "22,500", "2\\sqrt{3}"]),
        ("calls.json", "tool_call", ['[{"timer":{"minutes":[10]}}]']),
    ],
)
def test_each_case_gets_its_grader_and_no_warning(name, grader, answers):
    project = project_of(CASES / name)
    tasks = project.tasks["d"].tasks
    assert (project.recipe.domains["d"].grader.name, [t.answer for t in tasks]) == (grader, answers)
    assert f"`{grader}`" in project.findings[0] and project.warnings == []
    assert {"choice": "\nB. Iron\n", "math": "Halve", "tool_call": '"name":"timer"'}[grader] in tasks[
        0
    ].question


@pytest.mark.parametrize(
    "row",
    [
        {"options": OPTIONS, "answer": "(b)"},
        {"options": OPTIONS, "answer": "Iron"},
        {"options": ["A)Neon", "B)Iron", "C)Sulphur"], "answer": "B"},
        {"options": "A) Neon B) Iron C) Sulphur", "answer": "B"},
        {"choices": "['Neon' 'Iron' 'Sulphur']", "answer": "B"},
        {"choices": {"text": OPTIONS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {
            "choices": [{"label": x, "text": text} for x, text in zip("ABC", OPTIONS, strict=True)],
            "answer": "B",
        },
        dict(zip("ABC", OPTIONS, strict=True)) | {"answer": "B"},
        {"question": SHOWN, "options": OPTIONS, "answer": "B"},
    ],
)
def test_options_in_any_form_are_shown_once(read, row):
    ((_, question, answer),) = read("t.json", json.dumps({"question": "Which?"} | row))
    assert (question, answer) == (SHOWN, "B")


def test_an_index_is_read_by_the_whole_file_or_refused(read, refusal):
    def rows(*answers):
        return json.dumps(
            [{"question": f"q{n}", "choices": OPTIONS, "answer": a} for n, a in enumerate(answers)]
        )

    assert read("t.json", rows(1, 0), limit=1)[0][2] == "B"
    assert read("t.json", rows(1, 3), limit=1)[0][2] == "A"
    assert "Set tasks.answer_is to index or number" in refusal("t.json", rows(1, 2))
    assert read("t.json", answer_is="index")[0][2] == "B"
    assert "'7' is not an index from 0" in refusal("t.json", rows(0, 7))


def test_columns_that_only_look_like_options_are_left_alone(read, load):
    assert read("t.csv", "id,question,a,b,answer\n1,Larger?,2,3,3\n") == [("1", "Larger?", "3")]
    loaded = load("t.json", '{"question": "q", "options": {"fast": true}, "answer": "x"}')
    assert loaded.tasks[0].question == "q" and "not shown" in loaded.warnings[0]


def test_a_question_of_several_messages_keeps_their_roles(read, refusal):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    assert (
        read("t.json", json.dumps({"messages": turns, "answer": 1}))[0][1]
        == "system: Be brief.\n\nuser: Why?"
    )
    solved = [*turns, {"role": "assistant", "content": "1"}]
    assert "may be the answer" in refusal("t.json", json.dumps({"messages": solved, "answer": 1}))


@pytest.mark.parametrize(
    ("answers", "grader"),
    [
        (["$5", "1/2", "50%"], "numeric"),
        (["2 + 3 = 5\n#### 5"], "numeric"),
        (["2024-01-02", "01/02/2024"], "exact"),
        (["Oslo", "x = y", "Bergen"], "exact"),
        (["A", "B"], "exact"),
        (["f(x) = 2x", "3"], "math"),
        (["weather(city='Oslo')"], "tool_call"),
    ],
)
def test_the_default_grader(tmp_path, answers, grader):
    path = written(tmp_path, *({"question": f"q{n}", "answer": a} for n, a in enumerate(answers)))
    assert project_of(path).recipe.domains["d"].grader.name == grader


def test_sql_with_no_database_is_warned_of():
    (warning,) = project_of(CASES / "sql.csv").warnings
    assert "equal text cannot grade" in warning and "`sql` grader" in warning
    with pytest.raises(InputError, match="The sql grader needs `environment"):
        project_of(CASES / "sql.csv", grader="sql")


SQL = {
    "SELECT name, age FROM pets WHERE age > 1": (
        [
            "```sql\n-- Old ones\nSELECT age, name FROM pets WHERE age >= 2 ORDER BY 1 DESC;\n```",
            "Use SELECT name, age FROM pets WHERE age <> 1; it works.",
        ],
        [
            "SELECT name FROM pets WHERE age > 1",
            "SELECT * FROM pets",
            "SELEC",
            "",
            "DELETE FROM pets",
            "ATTACH 'x' AS y",
        ],
    ),
    "SELECT name FROM pets ORDER BY age DESC": (
        ["Answer: `select name from pets order by -age`"],
        ["SELECT name FROM pets"],
    ),
    "UPDATE pets SET age = 9 WHERE age = 1": (
        ["UPDATE pets SET age = 9 WHERE name = 'a'"],
        ["UPDATE pets SET age = 9"],
    ),
}


def test_sql_compares_results_on_the_database_as_it_was(tmp_path):
    (tmp_path / "db.sql").write_text(
        "CREATE TABLE pets (name, age); INSERT INTO pets VALUES ('a', 1), ('b', 2), ('c', 3);"
    )
    path = written(tmp_path, *({"question": gold, "query": gold} for gold in [*SQL, "SELECT x FROM y"]))
    project = project_of(path, environment={"kind": "sqlite", "path": str(tmp_path / "db.sql")})
    assert "the gold query fails: no such table: y" in project.warnings[0]
    domain = RecipeDomain("d", project.recipe)

    async def passes(task, reply):
        async with opened(domain.environment, TaskView.of(task), 30) as held:
            held.env.execute("DELETE FROM pets")
            return (await domain.grader.grade(Submission(task, reply, held))).passed

    for task, (right, wrong) in zip(project.tasks["d"].tasks, SQL.values(), strict=False):
        assert [reply for reply in right + wrong if asyncio.run(passes(task, reply))] == right


def test_a_url_another_compression_and_a_named_encoding(load, tmp_path):
    with fsspec.open("memory://set/t.csv.xz", "wb", compression="xz") as file:
        file.write("question,answer\nЖизнь,1\n".encode("cp1251"))
    loaded = load("memory://set/t.csv.xz", encoding="cp1251")
    assert (loaded.tasks[0].question, loaded.origin) == ("Жизнь", "t.csv.xz")
    with pytest.raises(InputError, match="its URL cannot be read") as caught:
        load("nowhere://me:secret@set/t.csv?token=secret")
    assert "secret" not in str(caught.value)
