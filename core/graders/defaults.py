"""Chooses a domain's grader from its gold answers, where the recipe names none."""

import re
from collections.abc import Callable, Sequence

from misstep.graders.answers import final_answer
from misstep.graders.choice import options_of
from misstep.graders.numbers import only_number
from misstep.graders.sql import is_sql
from misstep.graders.tool_call import gold_calls
from misstep.records import Task

_SAMPLE = 2000
_AMOUNT = re.compile(r"[-\u2212]?[$€£]?(?:[\d,]*\.?\d+(?:[eE][-+]?\d+)?|(?:\d+ )?\d+/\d+) ?%?")
_MATH_SIGN = re.compile(r"\\[A-Za-z{]|[\^\u221a\u03c0=]|\bsqrt\b|^[(\[]\s*-?\d.*,.*[)\]]$|\d[a-z] ?[-+] ?\d")
_NO_WORDS = re.compile(r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[A-Za-z]+|sqrt|sin|cos|tan|log")
_NOT_MATH = re.compile(r"[^\W\d_]{4}|\d+([-/.:])\d+\1\d+|^0\d")
_CODE = re.compile(r"^\s*(?:def|class|function|import|#include)\b.*\n", re.MULTILINE)
_LONG = 12
"""Words of an answer that no reply will repeat exactly."""


def default_grader(tasks: Sequence[Task], has_sqlite: bool) -> str:
    if all(_is_amount(task.answer) for task in tasks):
        return "numeric"
    if all(re.fullmatch(r"\(?[A-Z]\)?", t.answer) and t.answer.strip("()") in options_of(t) for t in tasks):
        return "choice"
    if _share(tasks, is_sql) >= 0.9:
        return "sql" if has_sqlite else "exact"
    if _share(tasks, lambda answer: re.search(r"[={]|\(\)", answer) and gold_calls(answer)) == 1:
        return "tool_call"
    signs = _share(tasks, lambda answer: _MATH_SIGN.search(answer))
    if signs and _share(tasks, _is_math) >= 0.9:
        return "math"
    return "exact"


def doubt_about_exact(tasks: Sequence[Task]) -> str | None:
    """Why equal text cannot grade these tasks, and what can."""
    doubts: dict[str, Callable[[str], object]] = {
        "SQL, and a right query may be written in other ways. The `sql` grader compares results, "
        "given `environment: {kind: sqlite, path: ...}`": is_sql,
        "code, which may be written in other ways. Name a column of tests in tasks.tests": _CODE.search,
        "LaTeX, which may be written in other ways. The `math` grader compares values": lambda answer: (
            re.search(r"\\(?:[dt]?frac|sqrt|pi)\b", answer)
        ),
        "long, so no reply will repeat them. `f1` compares words, and `rubric` asks a model": _is_long,
    }
    for why, applies in doubts.items():
        share = _share(tasks, applies)
        if share >= 0.2:
            return f"equal text cannot grade these tasks: {share:.0%} of the answers are {why}."
    return None


def _share(tasks: Sequence[Task], applies: Callable[[str], object]) -> float:
    sample = tasks[:_SAMPLE]
    return sum(bool(applies(task.answer)) for task in sample) / len(sample)


def _is_amount(answer: str) -> bool:
    if "####" in answer:
        answer = final_answer(answer) or answer
    plain = re.fullmatch(r"-?[\d,]*\.?\d+", answer)
    return bool(plain or (_AMOUNT.fullmatch(answer) and only_number(answer) is not None))


def _is_math(answer: str) -> bool:
    return "\\boxed" in answer or not _NOT_MATH.search(_NO_WORDS.sub(" ", answer))


def _is_long(answer: str) -> bool:
    return len(answer.split()) > _LONG
