"""Turns rows into tasks, and reports the bad rows together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from misstep.reading import limits
from misstep.reading.columns import Column
from misstep.reading.rows import Row, RowProblem
from misstep.records import Task
from misstep.records.errors import InputError

_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Layout:
    """Which columns a source has, and how a row of them becomes a task."""

    columns: tuple[Column, ...]
    make: Callable[[Row], Task]


class Problems:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, row: Row, problem: str) -> None:
        if len(self._lines) == _SHOWN:
            self._lines.append(f"More rows need fixing, from {row.place} on.")
            self.check()
        self._lines.append(f"{row.file}, {row.place}: {problem}")

    def check(self) -> None:
        if self._lines:
            raise InputError("\n".join(self._lines))


def collect(rows: Iterable[Row], layout: Layout, warnings: list[str]) -> list[tuple[Row, Task]]:
    found: dict[str, tuple[Row, Task]] = {}
    problems = Problems()
    repeats: list[str] = []
    size = 0
    for row in rows:
        try:
            task = _task(row, layout)
        except RowProblem as problem:
            problems.add(row, str(problem))
            continue
        first, twin = found.setdefault(task.id, (row, task))
        if first is not row:
            other = first.place if first.file == row.file else f"{first.file}, {first.place}"
            if "id" in row.cells:
                problems.add(row, f"the id {task.id[:80]!r} is also that of {other}. Give each task its own.")
            elif task != twin:
                problems.add(row, f"{other} has the same question and another answer. Keep one of them.")
            else:
                repeats.append(f"{row.file}, {row.place}: repeats {other}, and is left out.")
        size += len(task.question) + len(task.answer) + len(task.context) + len(task.hidden)
        limits.check_size(row.file, size, " once read")
        if len(found) > limits.MAX_TASKS:
            raise InputError(
                f"{row.file}: more than the limit of {limits.MAX_TASKS:,} tasks. Set tasks.limit."
            )
    problems.check()
    if len(repeats) > 1:
        warnings.append(f"{repeats[0]} So are {len(repeats) - 1:,} more repeats.")
    elif repeats:
        warnings.append(repeats[0])
    return list(found.values())


def _task(row: Row, layout: Layout) -> Task:
    if row.problem:
        raise RowProblem(row.problem)
    return layout.make(row)
