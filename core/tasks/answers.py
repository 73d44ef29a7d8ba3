"""Respells the numbers in a user's column of answers, and refuses those that could mean two things."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from misstep.reading.numbers import Mark, parse, spell
from misstep.reading.rows import Row, RowProblem
from misstep.records import Task
from misstep.tasks.collect import Problems

# Among text answers, 3.10 may be a version, 12e4 a code and 100 200 a list.
_MAY_BE_TEXT = re.compile(r"[0-9]+[.,][0-9]*[1-9]0+|[0-9]+[eE][0-9]+|[0-9]+( [0-9]+)+")
_DOUBTS = {
    r"-?[0-9][0-9. ]*,[0-9]+": 'is kept as text. If it is a number, set tasks.decimal to ",".',
    r"\([0-9]+(,[0-9]{3})*(\.[0-9]+)?\)|[0-9][0-9,.]*-": (
        "is kept as text. If it is negative, put a minus sign first."
    ),
    r"#(DIV/0!|N/A|NAME\?|NUM!|REF!|VALUE!|#+)": "looks like a spreadsheet's error. Check that cell.",
}


@dataclass(frozen=True, slots=True)
class _Style:
    mark: Mark | None
    """None if the answers leave the decimal mark in doubt."""
    all_numbers: bool


def respell(found: Sequence[tuple[Row, Task]], decimal: Mark | None, warnings: list[str]) -> list[Task]:
    written = {task.answer for row, task in found if _is_written(row)}
    style = _style(written, decimal, any(row.semicolons for row, _ in found))
    tasks, problems, doubts = [], Problems(), dict(_DOUBTS)
    if any("\\" in text for text in written):
        # Among formulas, (3,5) is a point and 1,2 a list.
        doubts = {pattern: doubt for pattern, doubt in doubts.items() if pattern.startswith("#")}
    for row, task in found:
        if not _is_written(row):
            tasks.append(task)
            continue
        try:
            number = _number(task.answer, style)
        except RowProblem as problem:
            problems.add(row, str(problem))
            continue
        tasks.append(replace(task, answer=number or task.answer))
        kind = not number and next((each for each in doubts if re.fullmatch(each, task.answer)), None)
        if kind:
            warnings.append(f"{row.file}, {row.place}: the answer {task.answer!r} {doubts.pop(kind)}")
    problems.check()
    return tasks


def _is_written(row: Row) -> bool:
    """A cell that was stored as a number has one meaning, and its spelling already."""
    return isinstance(row.cells.get("answer"), str)


def _style(answers: set[str], decimal: Mark | None, semicolons: bool) -> _Style:
    """Judge the decimal mark by the answers that read only one way."""
    by_point = {text for text in answers if parse(text, ".") is not None}
    by_comma = {text for text in answers if parse(text, ",") is not None}
    points, commas = bool(by_point - by_comma), any("," in text for text in by_comma - by_point)
    # Only semicolons vouch for the comma. Elsewhere "2,5" may be a list of two, so it only casts doubt.
    mark: Mark | None = None
    if (any("\\" in text for text in answers) and not semicolons) or (
        not commas and (points or not semicolons)
    ):
        mark = "."
    elif commas and semicolons and not points:
        mark = ","
    return _Style(decimal or mark, answers == by_point | by_comma)


def _number(text: str, style: _Style) -> str | None:
    if not style.all_numbers and _MAY_BE_TEXT.fullmatch(text):
        return None
    number = parse(text, style.mark or ".")
    if style.mark is None:
        other = parse(text, ",")
        if other is not None and other != number and (number is not None or style.all_numbers):
            raise RowProblem(
                f"the answer {text!r} may mean {'just that text' if number is None else spell(number)} or "
                f'{spell(other)}. Set tasks.decimal to "." or ",", whichever marks decimals in this file.'
            )
    return None if number is None else spell(number)
