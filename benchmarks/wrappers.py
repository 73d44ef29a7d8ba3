"""The default grader on a task file's gold answers, in each usual wrapper, and on wrong neighbours.

    python benchmarks/wrappers.py FILE [--answer COLUMN]

A wrong neighbour is the next option, or the gold answer with its last digit raised by one. The mathematics
is also written as models vary it (\\dfrac, no \\left, other spacing), so that equal text cannot pass it.
"""

import argparse
import asyncio
import re
from collections import defaultdict
from pathlib import Path

from misstep.graders import Grader, Submission, make_grader
from misstep.graders.choice import options_of
from misstep.graders.defaults import default_grader
from misstep.graders.gold_check import WRAPPERS, written
from misstep.recipe.tasks import GraderSpec, TaskSource
from misstep.records import Task
from misstep.records.errors import RunError
from misstep.tasks.source import load_tasks


def neighbour(name: str, task: Task, gold: str) -> str | None:
    if name == "choice":
        letters = list(options_of(task))
        return letters[(letters.index(gold) + 1) % len(letters)]
    changed = re.sub(r"\d(?=\D*$)", lambda digit: str((int(digit[0]) + 1) % 10), gold)
    return changed if changed != gold else None


def respelled(gold: str) -> str:
    plain = re.sub(r"\\left|\\right|\\!", "", gold).replace("\\frac", "\\dfrac")
    return re.sub(r" ?([+=]) ?", r" \1 ", plain) + "\\,"


async def passes(grader: Grader, task: Task, reply: str) -> bool | None:
    try:
        return (await grader.grade(Submission(task, reply))).passed
    except RunError:
        return None


async def sweep(tasks: list[Task]) -> None:
    name = default_grader(tasks, False)
    grader, missed, tried = make_grader(GraderSpec(name=name)), defaultdict(list), defaultdict(int)
    for number, task in enumerate(tasks):
        gold, wrappers = written(name, task), WRAPPERS[name]
        cases = [(repr(wrapper), wrapper.replace("@", gold), True) for wrapper in wrappers]
        in_turn = wrappers[number % len(wrappers)]
        if name == "math":
            cases.append(("respelled", in_turn.replace("@", respelled(gold)), True))
        if wrong := neighbour(name, task, gold):
            cases.append(("wrong neighbours rejected", in_turn.replace("@", wrong), False))
        for title, reply, right in cases:
            tried[title] += 1
            if await passes(grader, task, reply) != right:
                missed[title].append((gold, reply))
    print(f"{len(tasks)} tasks, graded by {name}")
    for title, count in tried.items():
        print(f"  {count - len(missed[title]):>5} of {count}  {title}", *missed[title][:8], sep="\n        ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--answer")
    given = parser.parse_args()
    asyncio.run(sweep(list(load_tasks(TaskSource(path=given.file, answer=given.answer), Path(), 0).tasks)))
