"""Respells the numbers in a user's column of answers, and refuses those that could mean two things."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from misstep.records import Task
from misstep.tasks.collect import Problems
from misstep.tasks.numbers import Mark, parse, spell
from misstep.tasks.rows import Row

# Among text answers, 3.10 may be a version and 12e4 a code.
_MAY_BE_TEXT = re.compile(r"[0-9]+[.,][0-9]*[1-9]0+|[0-9]+[eE][0-9]+")
_SHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NUM!|REF!|VALUE!|#+)")


def respell(found: Sequence[tuple[Row, Task]], decimal: Mark | None, warnings: list[str]) -> list[Task]:
    # A cell that was stored as a number has one meaning, and its spelling already.
    written = {task.answer for row, task in found if isinstance(row.cells.get("answer"), str)}
    readings = {text: (parse(text, "."), parse(text, ",")) for text in written}
    mark = decimal or _mark(readings, any(row.semicolons for row, _ in found))
    all_numbers = (None, None) not in readings.values()
    tasks, problems = [], Problems()
    doubts: dict[str, tuple[Row, str]] = {}
    for row, task in found:
        text = task.answer
        if isinstance(row.cells.get("answer"), str):
            point, comma = readings[text]
            number = comma if mark == "," else point
            if mark is None and point is not None and comma is not None and point != comma:
                problems.add(
                    row,
                    f"the answer {text!r} may mean {spell(point)} or {spell(comma)}. "
                    'Set tasks.decimal to "." or ",", whichever marks decimals in this file.',
                )
            elif number is not None and (all_numbers or not _MAY_BE_TEXT.fullmatch(text)):
                task = replace(task, answer=spell(number))
            elif number is None and comma is not None and decimal is None:
                doubt = 'is kept as text. If it is a number, set tasks.decimal to ",".'
                doubts.setdefault(doubt, (row, text))
            elif _SHEET_ERROR.fullmatch(text):
                doubts.setdefault("looks like a spreadsheet's error. Check that cell.", (row, text))
        tasks.append(task)
    problems.check()
    warnings += [f"{row.file}, {row.place}: the answer {text!r} {why}" for why, (row, text) in doubts.items()]
    return tasks


def _mark(readings: dict[str, tuple[Decimal | None, Decimal | None]], semicolons: bool) -> Mark | None:
    """The decimal mark, judged by the answers that read only one way. None if they do not settle it."""
    points = any(point is not None and comma is None for point, comma in readings.values())
    commas = any(
        point is None and comma is not None and "," in text for text, (point, comma) in readings.items()
    )
    if not semicolons:
        # Here "2,5" may as well be a list of two, so it only casts doubt.
        return None if commas else "."
    return None if points == commas else "." if points else ","
