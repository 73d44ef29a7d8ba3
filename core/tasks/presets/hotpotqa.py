"""HotpotQA: questions that take two of the paragraphs given with them."""

import orjson

from misstep.records import Task
from misstep.tasks.columns import Column
from misstep.tasks.presets.base import Preset
from misstep.tasks.rows import Layout, Row, RowProblem

_SHAPE = "the context must list [title, sentences] pairs, or hold the two lists `title` and `sentences`."


def _task(row: Row) -> Task:
    question = row.text("question")
    context = orjson.dumps({"paragraphs": _paragraphs(row.value("context"))}).decode()
    return Task(row.id(question), question, row.text("answer"), context)


def _paragraphs(context: object) -> list[dict[str, str]]:
    match context:
        case {"title": list(titles), "sentences": list(texts)} if len(titles) == len(texts):
            return [_paragraph(pair) for pair in zip(titles, texts, strict=True)]
        case list(pairs):
            return [_paragraph(pair) for pair in pairs]
    raise RowProblem(_SHAPE)


def _paragraph(pair: object) -> dict[str, str]:
    match pair:
        case [str(title), list(sentences)] | {"title": str(title), "sentences": list(sentences)}:
            if all(isinstance(each, str) for each in sentences):
                return {"title": title, "text": " ".join(filter(None, map(str.strip, sentences)))}
    raise RowProblem(_SHAPE)


_COLUMNS = (
    Column("question", ("question",)),
    Column("answer", ("answer",)),
    Column("context", ("context",)),
    Column("id", ("_id", "id"), required=False),
)
PRESET = Preset(
    name="hotpotqa",
    layout=Layout(_COLUMNS, _task),
    grader="f1",
    team="search",
    licence="CC-BY-SA-4.0",
    credit="HotpotQA, by Yang et al. (2018), with text by Wikipedia contributors",
    file="hotpot_dev_distractor_v1.json",
    hub="hotpotqa/hotpot_qa",
    config="distractor",
    split="validation",
)
