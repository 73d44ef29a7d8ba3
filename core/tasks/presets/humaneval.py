"""HumanEval: Python functions to complete from a signature and a docstring."""

from misstep.records import Task
from misstep.tasks.code_tests import hidden_tests
from misstep.tasks.columns import Column
from misstep.tasks.presets.base import Preset
from misstep.tasks.rows import Layout, Row


def _task(row: Row) -> Task:
    prompt, name = row.raw("prompt"), row.text("entry point")
    question = (
        f"Complete the Python function `{name}`. Give the whole function, with its signature and imports.\n\n"
        f"```python\n{row.text('prompt')}\n```"
    )
    # Some tests call helper functions that the prompt defines.
    hidden = hidden_tests(f"{row.text('test')}\n\ncheck({name})\n", setup=prompt, entry_point=name)
    return Task(row.id(question), question, prompt + row.raw("solution"), hidden=hidden)


_COLUMNS = (
    Column("prompt", ("prompt",)),
    Column("solution", ("canonical_solution",)),
    Column("test", ("test",)),
    Column("entry point", ("entry_point",)),
    Column("id", ("task_id",), required=False),
)
PRESET = Preset(
    name="humaneval",
    layout=Layout(_COLUMNS, _task),
    grader="tests",
    team="code",
    licence="MIT",
    credit="HumanEval, by Chen et al. (2021)",
    file="HumanEval.jsonl.gz",
    hub="openai/openai_humaneval",
    config=None,
    split="test",
)
