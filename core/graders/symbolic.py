"""The `math` grader: symbolic equality by math-verify, in worker processes that can be stopped."""

import atexit
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from queue import Empty, SimpleQueue

from misstep.graders import symbolic_worker
from misstep.graders.answers import (
    clip,
    contains_phrase,
    final_answer,
    first_sentence,
    require,
    unwrapped,
)
from misstep.graders.base import Grade, Submission
from misstep.graders.numbers import amounts_in, implied_scale, numbers_in
from misstep.graders.quantities import apart, in_figures, in_hours, with_units_boxed
from misstep.processes.supervisor import Guarded, supervise
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import RunError
from misstep.sandbox.limits import Limits
from misstep.sandbox.slots import in_slot

_TAIL = 4000
_PROSE = re.compile(r"(?<![\\{A-Za-z])(?!sqrt|sin|cos|tan|log|exp)[A-Za-z]{3,}(?:[ .,:]|$)")
# math-verify drops a number's base and a unit's power.
_IGNORED = re.compile(r"(?:\d_|\\(?:text|mbox|mathrm)\{[^{}]*\}\^)\{?(\d+)")
_TEXT = re.compile(r"\\(?:text|mbox|mathrm)")
_SYMBOLS = str.maketrans(
    {"\u221a": "\\sqrt", "\u03c0": "\\pi ", "\u00d7": "\\times ", "\u00b7": "\\cdot ", "\u221e": "\\infty "}
    | {"\u2212": "-", "\u2013": "-", "\u00b2": "^2", "\u00b3": "^3", "\u00b0": "^\\circ ", "\u00b1": "\\pm "}
    | {"\u2264": "\\le ", "\u2265": "\\ge ", "\u222a": "\\cup "}
)
_idle: SimpleQueue[Guarded] = SimpleQueue()


class MathGrader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        self._limits = Limits(seconds=max(1, spec.timeout))

    def check(self, tasks: Sequence[Task]) -> None:
        require(tasks, _gold, "The math grader needs a gold answer", "Give each task one.")

    async def grade(self, submission: Submission) -> Grade:
        gold = _gold(submission.task)
        marked = final_answer(with_units_boxed(submission.answer), _is_expression)
        given = (marked or unwrapped(submission.answer))[-_TAIL:]
        if marked and given != gold and _is_expression(sentence := first_sentence(marked)):
            given = sentence
        if given.removesuffix(".") == gold:
            return Grade(True)
        wanted, found = amounts_in(gold), amounts_in(given)
        implied = implied_scale(submission.task.question, wanted[-1], found[-1]) if wanted and found else None
        for word in dict.fromkeys([None, implied]):
            if await self._same(in_figures(gold, word), in_figures(given, word)):
                return Grade(True)
        return Grade(False, f"Expected {clip(gold)}, got {clip(given)!r}.")

    async def _same(self, gold: str, given: str) -> bool:
        (wanted, gold_unit), (found, given_unit) = apart(gold), apart(given.rstrip("."))
        notes = [_IGNORED.findall(text) for text in (gold, given)]
        conflict = _is_expression(found) and all(notes) and notes[0] != notes[1]
        if conflict or gold_unit.contradicts(given_unit) or _in_other_units(gold, given):
            return False
        if gold_unit.is_time_of_day or given_unit.is_time_of_day:
            wanted, found = in_hours(wanted), in_hours(found)
        if await self._equal(wanted, found):
            return True
        # The letters of "2 mg" may also be variables.
        algebra = (wanted, found) != (gold, given) and not _TEXT.search(gold + given)
        return algebra and _is_expression(given) and await self._equal(gold, given)

    async def _equal(self, gold: str, given: str) -> bool:
        bare = _is_expression(given)
        # Unless it is marked as an expression, math-verify would read "2x + 1" as the number 1.
        request = [_boxed(gold), _boxed(given) if bare else _as_latex(given), bare, self._limits.seconds]
        return await in_slot(partial(_compare, json.dumps(request), self._limits))

    def states_answer(self, task: Task, text: str) -> bool:
        gold = _gold(task)
        if (
            re.fullmatch(r"[-\d.,/]+|-?\\[dt]?frac\{\d+\}\{\d+\}", gold)
            and len(found := numbers_in(gold)) == 1
        ):
            return found[0] in numbers_in(text)
        return contains_phrase(_tight(text), _tight(gold))


def _gold(task: Task) -> str:
    return (final_answer(task.answer, _is_expression) or unwrapped(task.answer)).strip("$").removesuffix(".")


def _in_other_units(gold: str, given: str) -> bool:
    """Whether the reply has one of the gold answer's numbers, and only ever with another unit."""
    found = amounts_in(given)
    for wanted in amounts_in(gold):
        units = [each.unit for each in found if each.value == wanted.value and each.unit.says_something]
        if units and all(map(wanted.unit.contradicts, units)):
            return True
    return False


def _is_expression(text: str) -> bool:
    """Whether all of it is mathematics, with no sentence around it."""
    outside = re.sub(r"\\(?:text\w*|mbox|mathrm)\{[^{}]*\}|\\[A-Za-z]+|\\\$", " ", text)
    return not (_PROSE.search(outside) or re.search(r"(?<!\\)\\[(\[]|\$.*\$|\n\s*\n", outside, re.DOTALL))


def _boxed(text: str) -> str:
    text = _as_latex(" ".join(text.split())).rstrip(".").replace("**", "^")
    # math-verify would drop the last letter of "x + 2c", as a unit.
    text = re.sub(r"(?<=[\d} ])(?:[cdghlmost]|ab|bc)$", r"{\g<0>}", text)
    return f"\\boxed{{{text}}}"


def _as_latex(text: str) -> str:
    text = re.sub(r"(?:\\?sqrt|\u221a) ?(?:\(((?:[^()]|\([^()]*\))*)\)|(?<=\u221a)(\d+|[a-z]))", _root, text)
    text = re.sub(r"(?<!\\)\\(?:! ?|[,;:])", "", text)
    text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", "", text)
    return re.sub(r"(?<![\\A-Za-z])pi\b", r"\\pi", text).translate(_SYMBOLS)


def _root(found: re.Match[str]) -> str:
    return f"\\sqrt{{{found[1] or found[2]}}}"


def _tight(text: str) -> str:
    return re.sub(r" ?([-+*/^=,]) ?", r"\1", " ".join(text.split()))


def _compare(request: str, limits: Limits, cancelled: threading.Event) -> bool:
    try:
        reply, status = _ask(request, time.monotonic() + limits.wall, cancelled)
    except OSError as error:
        raise RunError("grader", f"math-verify did not start: {error.strerror}") from error
    if reply:
        return reply == b"true"
    # Undecided is not wrong, so this is an error and the run gets no label.
    if status == -signal.SIGPROF:
        raise RunError("grader", f"math-verify could not compare the answers in {limits.seconds:g} s")
    raise RunError("grader", "math-verify ended without a verdict")


def _ask(request: str, deadline: float, cancelled: threading.Event) -> tuple[bytes | None, int | None]:
    """A worker's reply, and its exit status if it ended. Only a worker that replies is used again."""
    try:
        worker = _idle.get_nowait()
    except Empty:
        command = [sys.executable, "-P", symbolic_worker.__file__]
        variables = os.environ | {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
        worker = Guarded(command, variables, stderr=subprocess.DEVNULL)

    def reply_so_far() -> bytes | None:
        if worker.stdout.endswith(b"\n"):
            return bytes(worker.stdout.strip())
        if cancelled.is_set() or time.monotonic() > deadline:
            return b""
        return None

    worker.stdout.clear()
    worker.send(f"{request}\n".encode())
    reply = None
    try:
        reply = supervise([worker], reply_so_far)
    finally:
        if reply:
            _idle.put(worker)
        else:
            worker.close()
    return reply, worker.status


@atexit.register
def _stop_idle() -> None:
    while not _idle.empty():
        _idle.get().close()
