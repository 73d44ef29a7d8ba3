"""From a recipe's `tasks` section to the tasks."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from misstep.errors import InputError
from misstep.ids import digest
from misstep.recipe.tasks import TaskSource
from misstep.records import Task
from misstep.tasks.generators import GENERATORS, generated


@dataclass(frozen=True, slots=True)
class TaskSet:
    tasks: Sequence[Task]
    endless: bool
    origin: str
    licence: str | None
    credit: str | None
    warnings: tuple[str, ...] = ()


def defaults_for(source: TaskSource) -> tuple[str | None, str | None]:
    if generator := GENERATORS.get(source.generator or ""):
        return generator.grader, generator.team
    if source.preset in ("svamp", "gsm8k"):
        return "numeric", "math"
    if source.preset == "hotpotqa":
        return "f1", "search"
    return ("tests", "code") if source.tests or source.preset else (None, None)


def load_tasks(source: TaskSource, folder: Path, seed: int) -> TaskSet:
    if source.generator:
        made = generated(source.generator, seed, source.offset, source.limit)
        return TaskSet(made, source.limit is None, source.generator, source.licence, source.credit)
    path = folder / Path(source.path or "").expanduser()
    if path.is_dir():
        path = next(path.glob("*.json*"), path)
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Mend tasks.path.")
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".csv":
            rows = list(csv.DictReader(file))
        else:
            rows = orjson.loads(file.read()) if path.suffix == ".json" else list(map(orjson.loads, file))
    tasks = []
    for row in rows[source.offset :][: source.limit]:
        if source.preset == "svamp":
            task = Task(row["ID"], f"{row['Body']} {row['Question']}", str(int(row["Answer"])))
        else:
            question, answer = row[source.question or "question"], str(row[source.answer or "answer"])
            if source.preset == "gsm8k":
                answer = answer.rpartition("#### ")[2].replace(",", "")
            task = Task(str(row.get(source.id or "id") or digest(question)), question, answer)
        tasks.append(task)
    return TaskSet(tuple(tasks), False, source.preset or path.name, source.licence, source.credit)
