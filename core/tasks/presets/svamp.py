"""SVAMP: one- and two-step word problems."""

import re

from misstep.records import Task
from misstep.tasks.columns import Column
from misstep.tasks.numbers import canonical
from misstep.tasks.presets.base import Preset
from misstep.tasks.rows import Layout, Row


def _task(row: Row) -> Task:
    question = _joined(row.text("body"), row.text("question"))
    return Task(row.id(question), question, canonical(row.text("answer")))


def _joined(body: str, question: str) -> str:
    """A third of the bodies stop without punctuation, mostly in an if-clause that the question ends."""
    if body.endswith((".", "!", "?")):
        return f"{body} {question}"
    if re.split(r"[.!?] ", body)[-1].startswith("If "):
        return f"{body.removesuffix(',')}, {question[0].lower()}{question[1:]}"
    return f"{body}. {question}"


_COLUMNS = (
    Column("body", ("Body",)),
    Column("question", ("Question",)),
    Column("answer", ("Answer",)),
    Column("id", ("ID",), required=False),
)
PRESET = Preset(
    name="svamp",
    layout=Layout(_COLUMNS, _task),
    grader="numeric",
    team="math",
    licence="MIT",
    credit="SVAMP, by Patel, Bhattamishra and Goyal (2021)",
    file="SVAMP.json",
    hub="ChilleD/SVAMP",
    config=None,
    split="train+test",  # The Hub's copy cuts the authors' one set in two.
)
