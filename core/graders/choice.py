"""Multiple choice: the reply must pick the gold option, by its letter or its text."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

import orjson

from misstep.graders.answers import (
    TAIL,
    contains_phrase,
    final_answer,
    first_sentence,
    require,
    unwrapped,
)
from misstep.graders.base import Grade, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import RunError

_OPTION = re.compile(r"(?:^|(?<=\s))\(?([A-Z])[.):] +(.+?)(?=,? +\(?[A-Z][.):] |$)", re.MULTILINE)
_ALONE = re.compile(r"\W*([A-Za-z])\W*")
_LETTERED = re.compile(r"\(?([A-Z])[.):] *(.+)", re.DOTALL)
# "A" and "I" are words too, so they count only where they are set apart or named.
_LEADING = re.compile(
    r"\W*([A-Z](?=[.):,]\s|[)\]]|\s+(?:[-\u2013\u2014(]|(?:is|because|since|as)\b))|[B-HJ](?=\s+[a-z]))"
)
_NAMED = re.compile(r"\(([A-Z])\)|\b(?i:option|choice|choose|pick|select)\W+([A-Z])\b")
_HEDGED = re.compile(r"\b[A-Z]\)?(?:,| or| and|/) ?\(?[A-Z]\b(?! [a-z]|')")
_DENIED = re.compile(
    r"(?i:\bnot|n't(?: be)?|\bcannot be|\bneither|\bnor|\brather than|\brules? out) "
    r"(?:(?i:option|choice) )?\(?[A-Z]\b\)?"
    r"|(?:\b(?i:option|choice) )?\(?\b[A-Z]\b\)? is (?:not\b|wrong|incorrect|false)"
)
_STYLING = re.compile(r"\\(?:text\w*|math[bri]\w+)\{([^{}]*)\}|\*\*|\\[()\[\]]|\$")


def options_of(task: Task) -> dict[str, str]:
    """By letter: from the task's column of options, or else from its question."""
    listed = orjson.loads(task.hidden).get("options")
    pairs = zip(ascii_uppercase, listed, strict=False) if listed else _OPTION.findall(task.question)
    return {letter: _plain(text) for letter, text in pairs}


def _plain(text: str) -> str:
    return " ".join(_STYLING.sub(lambda found: found[1] or "", text).split()).strip("*\"' ").removesuffix(".")


def _stated(text: str, options: dict[str, str]) -> str | None:
    """The option that the text is, or begins with."""
    text = _plain(unwrapped(text))
    alone, lettered = _ALONE.fullmatch(text), _LETTERED.fullmatch(text)
    if alone and alone[1] in options:
        return alone[1]
    if lettered and options.get(lettered[1], "").casefold() == _plain(lettered[2]).casefold():
        return lettered[1]
    for fold in (str, str.casefold):
        for letter, option in options.items():
            if fold(option) == fold(text):
                return letter
    if alone:
        return alone[1].upper()
    leading = _LEADING.match(_DENIED.sub("not", text))
    if leading and not _HEDGED.match(text, leading.start(1)):
        return leading[1]
    return None


def _picked(text: str, options: dict[str, str]) -> str | None:
    stated = _stated(text, options)
    if stated:
        return stated
    text = _DENIED.sub("", _plain(text))
    if _HEDGED.search(text):
        return None
    named = {first or second for first, second in _NAMED.findall(text)}
    named = named or {
        letter
        for letter, option in options.items()
        if contains_phrase(text, option) and not contains_phrase(text, f"not {option}")
    }
    return named.pop() if len(named) == 1 else None


def _given(reply: str, options: dict[str, str]) -> str | None:
    marked = final_answer(reply, lambda text: _stated(text, options))
    if marked:
        return _picked(marked, options) or _picked(first_sentence(marked), options)
    lines = [line for line in reply[-TAIL:].splitlines() if line.strip()] or [""]
    lettered = [bool(_LETTERED.match(_plain(line).lstrip("- "))) for line in lines]
    if sum(lettered) > 1:
        # A reply that goes through the options has picked none, unless it names one apart from them.
        ends = (_picked(lines[at], options) for at in (-1, 0) if not lettered[at])
        return next(filter(None, ends), None)
    if _ALONE.fullmatch(_plain(unwrapped(lines[-1]))) or lettered[-1]:
        return _stated(lines[-1], options)
    return _stated(lines[0], options) or _picked(reply[-TAIL:], options) or _picked(lines[-1], options)


def _gold(task: Task) -> str | None:
    return _picked(task.answer.strip(), options_of(task))


class ChoiceGrader:
    pure = True

    def __init__(self, spec: GraderSpec) -> None:
        pass

    def check(self, tasks: Sequence[Task]) -> None:
        require(
            tasks,
            _gold,
            "The choice grader needs each gold answer to be a letter, or the text of a lettered option",
            "Fix those answers, or use the exact grader.",
        )

    async def grade(self, submission: Submission) -> Grade:
        task, options = submission.task, options_of(submission.task)
        gold = _gold(task)
        if gold is None:
            raise RunError("grader", f"the gold answer of task {task.id!r} is not an option")
        given = _given(submission.answer, options)
        if given == gold:
            return Grade(True)
        return Grade(False, f"Expected {gold}, got {given or 'no single option'}.")

    def states_answer(self, task: Task, text: str) -> bool:
        gold, options = _gold(task), options_of(task)
        return gold is not None and (
            _given(text, options) == gold or contains_phrase(text, options.get(gold, ""))
        )
