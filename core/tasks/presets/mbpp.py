"""MBPP: short Python functions, tested by asserts. Reads the sanitized and the full set."""

import orjson

from misstep.records import Task
from misstep.tasks.code_tests import hidden_tests
from misstep.tasks.columns import Column
from misstep.tasks.presets.base import Preset
from misstep.tasks.rows import Layout, Row, RowProblem


def _task(row: Row) -> Task:
    asserts = row.lines("tests")
    if not asserts:
        raise RowProblem("the tests are missing. Fill them in, or remove the row.")
    # The description never names the function. The first assert does.
    example = asserts[0].strip()
    question = f"{row.text('description')}\nYour code should pass this test:\n{example}"
    # The full set's fixtures use classes of the solution, so they go with the tests.
    tests = "\n".join([*row.lines("fixtures"), *asserts]).replace("\r\n", "\n").strip()
    return Task(
        row.id(question),
        question,
        row.text("code").replace("\r\n", "\n"),
        orjson.dumps({"examples": [example]}).decode(),
        hidden_tests(tests, setup="\n".join(row.lines("imports"))),
    )


_COLUMNS = (
    Column("description", ("prompt", "text")),
    Column("code", ("code",)),
    Column("tests", ("test_list",)),
    Column("imports", ("test_imports",), required=False),
    Column("fixtures", ("test_setup_code",), required=False),
    Column("id", ("task_id",), required=False),
)
PRESET = Preset(
    name="mbpp",
    layout=Layout(_COLUMNS, _task),
    grader="tests",
    team="code",
    licence="CC-BY-4.0",
    credit="MBPP, by Austin et al. (2021)",
    file="sanitized-mbpp.json",
    hub="google-research-datasets/mbpp",
    config="sanitized",
    split="test",
)
