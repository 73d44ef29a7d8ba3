"""The reply's SQL must give the gold query's result, on the database as the episode found it."""

import re
import sqlite3
from collections import Counter
from collections.abc import Sequence
from itertools import islice, permutations
from typing import Any

from misstep.environments.sqlite import Database, SqlMistake
from misstep.graders.answers import clip, contains_phrase, final_answer, require, unwrapped
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import RunError
from misstep.tools.functions import call

MAX_ROWS = 1_000_000
_MOST_ORDERS = 720
_OPENING = (
    r"(?:SELECT\s|WITH\s+(?:RECURSIVE\s+)?\S+\s*(?:\(|AS\s)"
    r"|INSERT\s+(?:INTO|OR)\s|UPDATE\s+\S+\s+SET\s|DELETE\s+FROM\s)"
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|--[^\n]*|/\*.*?\*/", re.DOTALL)
Rows = list[tuple[Any, ...]]


def is_sql(text: str) -> bool:
    return bool(re.match(_OPENING, text, re.I) and re.search(r"\b(?:FROM|INTO|SET)\b", text, re.I))


def sql_in(reply: str) -> str:
    """The last fenced or quoted statement; else the first that begins a line or follows a marker."""
    for quoting in (r"```.*?```", r"`[^`\n]+`"):
        for block in map(unwrapped, reversed(re.findall(quoting, reply, re.DOTALL))):
            if re.match(_OPENING, _QUOTED.sub("''", block).lstrip("'\n "), re.I):
                return block
    statement = re.split(r"\n\s*\n|</\w+>", reply[_start(reply) :].strip(), maxsplit=1)[0]
    ends = (each.end() for each in re.finditer(";", statement))
    end = next((end for end in ends if sqlite3.complete_statement(statement[:end])), None)
    return statement[:end].rstrip("*. \n")


def _start(reply: str) -> int:
    marked = final_answer(reply) or ""
    if re.match(_OPENING, marked, re.I) and marked in reply:
        return reply.rfind(marked)
    opening = re.search(rf"(?im:^\s*{_OPENING})|\b{_OPENING}", reply)
    return opening.start() if opening else 0


def _is_ordered(sql: str) -> bool:
    outer = _QUOTED.sub(" ", sql)
    while (flatter := re.sub(r"\([^()]*\)", " ", outer)) != outer:
        outer = flatter
    return bool(re.search(r"\bORDER\s+BY\b", outer, re.IGNORECASE))


def _same_rows(gold: Rows, given: Rows, ordered: bool) -> bool:
    """The columns may come in any order."""
    if len(gold) != len(given) or not gold or len(gold[0]) != len(given[0]):
        return gold == given
    gold, given = _rounded(gold), _rounded(given)
    if _column_contents(gold) != _column_contents(given):
        return False
    gather = list if ordered else Counter
    wanted, orders = gather(gold), islice(permutations(zip(*given, strict=True)), _MOST_ORDERS)
    return any(wanted == gather(zip(*columns, strict=True)) for columns in orders)


def _rounded(rows: Rows) -> Rows:
    return [tuple(float(f"{v:.9g}") if isinstance(v, float) and v % 1 else v for v in row) for row in rows]


def _column_contents(rows: Rows) -> Counter[object]:
    """What each column holds, whatever the order of the rows and of the columns."""
    return Counter(frozenset(Counter(column).items()) for column in zip(*rows, strict=True))


def compare(database: Database, gold: str, reply: str) -> Grade:
    with database.original() as copy:
        try:
            expected = copy.result(unwrapped(gold), MAX_ROWS + 1)
        except SqlMistake as mistake:
            raise RunError("grader", f"the gold query fails: {mistake}") from None
        if len(expected or ()) > MAX_ROWS:
            raise RunError("grader", f"the gold query gives more than {MAX_ROWS:,} rows")
        tables = copy.tables() if expected is None else None
    sql = sql_in(reply)
    with database.original() as copy:
        try:
            given = copy.result(sql, len(expected or ()) + 1)
        except SqlMistake as mistake:
            return Grade(False, f"The SQL fails: {mistake}")
        if expected is None and copy.tables() == tables:
            return Grade(True)
    if expected is None:
        return Grade(False, "It leaves other rows in the tables.")
    if given is not None and _same_rows(expected, given, _is_ordered(gold)):
        return Grade(True)
    return Grade(
        False, f"Expected {clip(str(expected[:5]))}, got {clip(str(given and given[:5]))} from {clip(sql)}"
    )


class SqlGrader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        pass

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            lambda task: re.search(_OPENING, task.answer, re.IGNORECASE),
            "The sql grader needs each gold answer to be a SQL statement",
            "Name that column with tasks.answer.",
        )

    async def grade(self, submission: Submission) -> Grade:
        environment = submission.environment
        assert environment
        try:
            grade: Grade = await call(
                compare, environment, environment.env, submission.task.answer, submission.answer
            )
        except (sqlite3.Error, OSError) as error:
            raise RunError("environment", f"SQLite failed: {error}") from error
        return grade

    def states_answer(self, task: Task, text: str) -> bool:
        return contains_phrase(text, task.answer.rstrip("; "))
