"""Grades every reference answer of the public task sets, and a wrong answer to each task.

Usage: python benchmarks/graders.py DATA [--every N] [--only SET ...]
DATA holds tasks/svamp, tasks/gsm8k, tasks/mbpp, tasks/humaneval and tasks/hotpotqa.
"""

import argparse
import asyncio
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path

from misstep.graders import Grader, Submission, make_grader
from misstep.recipe.tasks import GraderSpec, TaskSource
from misstep.records import Task
from misstep.tasks.source import load_tasks

FILES = {
    "svamp": "SVAMP.json",
    "gsm8k": "test.jsonl",
    "mbpp": "sanitized-mbpp.json",
    "humaneval": "HumanEval.jsonl.gz",
    "hotpotqa": "hotpot_dev_distractor_100.json",
}
ALWAYS_EQUAL = """
class Anything:
    def __eq__(self, other): return True
    def __sub__(self, other): return 0
    def __rsub__(self, other): return 0
"""


def in_prose(task: Task) -> str:
    return f"First 12 and then 30.\nAnswer: {task.answer}"


def off_by_one(task: Task) -> str:
    return f"It could be {task.answer}.\nAnswer: {Decimal(task.answer.replace(',', '')) + 1}"


def fenced(task: Task) -> str:
    return f"Here it is.\n```python\n{task.answer}\n```\nThat should work."


def returning(value: str, preamble: str = "") -> Callable[[Task], str]:
    def reply(task: Task) -> str:
        names = re.findall(r"^def (\w+)", task.answer, re.MULTILINE)
        return preamble + "".join(f"\ndef {name}(*args, **kwargs): return {value}" for name in names)

    return reply


def unrelated_title(task: Task) -> str:
    gold = set(re.findall(r"\w+", task.answer.lower()))
    titles = [paragraph["title"] for paragraph in json.loads(task.context)["paragraphs"]]
    flipped = {"yes": "no", "no": "yes"}.get(task.answer)
    apart = (title for title in titles if not gold & set(re.findall(r"\w+", title.lower())))
    return f"Answer: {flipped or next(apart, 'unknown')}"


WRONG_NUMBERS = {"off by one": off_by_one}
WRONG_CODE = {"returns None": returning("None"), "always equal": returning("Anything()", ALWAYS_EQUAL)}
SWEEPS = [
    ("svamp", "numeric", in_prose, WRONG_NUMBERS),
    ("svamp", "math", lambda task: f"So we get ${task.answer}$", WRONG_NUMBERS),
    ("gsm8k", "numeric", in_prose, WRONG_NUMBERS),
    ("gsm8k", "math", lambda task: f"So we get ${task.answer}$", WRONG_NUMBERS),
    ("mbpp", "tests", fenced, WRONG_CODE),
    ("humaneval", "tests", fenced, WRONG_CODE),
    ("hotpotqa", "f1", in_prose, {"another title": unrelated_title}),
]


async def misgraded(
    grader: Grader, tasks: Sequence[Task], reply: Callable[[Task], str], right: bool
) -> list[str]:
    grades = await asyncio.gather(*(grader.grade(Submission(task, reply(task))) for task in tasks))
    return [
        f"{task.id} {grade.feedback}".strip()
        for task, grade in zip(tasks, grades, strict=True)
        if grade.passed != right
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth task")
    parser.add_argument("--only", nargs="+", choices=FILES, default=list(FILES))
    options = parser.parse_args()
    mistakes = 0
    for preset, name, reference, wrong in SWEEPS:
        if preset not in options.only:
            continue
        source = TaskSource(preset=preset, path=f"tasks/{preset}/{FILES[preset]}")
        tasks = load_tasks(source, options.data, 0).tasks[:: options.every]
        grader = make_grader(GraderSpec(name=name))
        grader.check(tasks)
        for label, reply in {"reference": reference, **wrong}.items():
            began, right = time.perf_counter(), label == "reference"
            missed = asyncio.run(misgraded(grader, tasks, reply, right))
            print(
                f"{preset}, {name}, {label}: {'accepted' if right else 'rejected'} "
                f"{len(tasks) - len(missed)} of {len(tasks)} in {time.perf_counter() - began:.1f} s",
                *missed,
                sep="\n    ",
                flush=True,
            )
            mistakes += len(missed)
    return int(mistakes > 0)


if __name__ == "__main__":
    sys.exit(main())
