"""GSM8K: grade-school word problems."""

from misstep.records import Task
from misstep.tasks.columns import Column
from misstep.tasks.numbers import canonical
from misstep.tasks.presets.base import Preset
from misstep.tasks.rows import Layout, Row, RowProblem


def _task(row: Row) -> Task:
    question = row.text("question")
    _, marker, answer = row.text("answer").rpartition("#### ")
    if not marker:
        raise RowProblem(
            "the answer has no '#### ' before its number. For plain answers, leave out the preset."
        )
    return Task(row.id(question), question, canonical(answer.strip()))


_COLUMNS = (
    Column("question", ("question",)),
    Column("answer", ("answer",)),
    Column("id", ("id",), required=False),
)
PRESET = Preset(
    name="gsm8k",
    layout=Layout(_COLUMNS, _task),
    grader="numeric",
    team="math",
    licence="MIT",
    credit="GSM8K, by Cobbe et al. (2021)",
    file="test.jsonl",
    hub="openai/gsm8k",
    config="main",
    split="test",
)
