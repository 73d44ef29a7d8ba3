"""Says how a faulty action differs from its fix, in terms that hold across tasks."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from misstep.labelling.judges.readable import COMMAND_KEYS
from misstep.models.replies import without_thinking
from misstep.models.text_tools import find_call

Part = Literal["prompt", "tool", "model", "task"]
_READ = 20_000
_NUMBER = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*(?!\w)")
_WORD = re.compile(r"--?[A-Za-z][\w-]*|[^\W\d]\w*|[-+*/%<>=!&|$^]+")
_SETTING_UP = re.compile(r"\s*(?:(?:cd|export|source|set)\b[^;&\n]*(?:&&|;|\n)\s*|\w+=\S*\s+|sudo\s+)*")
WORDING = "wording"
_TEXT_KINDS: dict[str, tuple[str, Part]] = {
    "number": ("has a wrong number", "model"),
    "order": ("has its numbers in the wrong order", "model"),
    "missing": ("leaves out a number", "prompt"),
    "extra": ("has a number too many", "prompt"),
    WORDING: ("differs from its fix in words", "prompt"),
}


@dataclass(frozen=True, order=True, slots=True)
class Kind:
    """One way of going wrong. Its text follows the agent's name."""

    tool: str
    name: str
    text: str
    part: Part
    """What a fix most often has to change."""
    subject: str = ""
    """Where its words differ, such as `the reply`."""


@dataclass(frozen=True, slots=True)
class Difference:
    kind: Kind
    wrong_words: frozenset[str] = frozenset()
    """In the faulty action alone."""
    missing_words: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class _Call:
    tool: str
    written: str

    @property
    def arguments(self) -> dict[str, object] | None:
        """None if they are broken. A bare value, as the text protocol allows, has no name."""
        if not self.written.lstrip().startswith("{"):
            return {"": self.written}
        try:
            return dict(json.loads(self.written, strict=False))
        except (ValueError, TypeError, RecursionError):
            return None


def difference(faulty: str, fixed: str, tools: Collection[str]) -> Difference:
    """`tools` has the names that a call may have."""
    faulty, fixed = without_thinking(faulty), without_thinking(fixed)
    made, wanted = _calls(faulty, tools), _calls(fixed, tools)
    for call, right in zip_longest(made, wanted):
        if call is None:
            return Difference(Kind(right.tool, "missing_call", f"does not call {right.tool}", "prompt"))
        if right is None:
            text = f"calls {call.tool} where the fix does not"
            return Difference(Kind(call.tool, "extra_call", text, "prompt"))
        if call.tool != right.tool:
            text = f"calls {call.tool} where {right.tool} is needed"
            return Difference(Kind(call.tool, "wrong_tool", text, "tool"))
        if not _same(call, right):
            return _between_calls(call, right)
    return _between_texts(faulty, fixed, "", "the reply")


def first_tool(content: str, tools: Collection[str]) -> str:
    return next((call.tool for call in _calls(without_thinking(content), tools)), "")


def _calls(content: str, tools: Collection[str]) -> list[_Call]:
    calls = []
    while found := find_call(content, tools):
        opening, end = found
        calls.append(_Call(opening[1], content[opening.end() : end]))
        content = content[end:]
    return calls


def _same(one: _Call, other: _Call) -> bool:
    parsed = one.arguments
    return one == other or (one.tool == other.tool and parsed is not None and parsed == other.arguments)


def _between_calls(call: _Call, right: _Call) -> Difference:
    tool, given, wanted = call.tool, call.arguments, right.arguments or {"": right.written}
    if given is None:
        return Difference(Kind(tool, "broken_arguments", f"calls {tool} with broken JSON", "tool"))
    if "" in given or "" in wanted:
        given = {"": " ".join(map(_text, given.values()))}
        wanted = {"": " ".join(map(_text, wanted.values()))}
    if lacking := sorted(wanted.keys() - given.keys()):
        return Difference(Kind(tool, "missing_argument", f"calls {tool} without `{lacking[0]}`", "tool"))
    if surplus := sorted(given.keys() - wanted.keys()):
        return Difference(
            Kind(tool, "extra_argument", f"calls {tool} with a needless `{surplus[0]}`", "tool")
        )
    differing = [key for key in given if given[key] != wanted[key]] or list(given) or [""]
    # Beside a command there is often a description of it, which is worded anew each time.
    key = next((key for key in differing if key in COMMAND_KEYS), min(differing))
    return _between_values(_text(given.get(key, "")), _text(wanted.get(key, "")), tool, key)


def _between_values(faulty: str, fixed: str, tool: str, key: str) -> Difference:
    if key in COMMAND_KEYS or tool == "bash":
        program = _program(faulty)
        if program != _program(fixed):
            text = f"runs `{program}` where another command is needed"
            return Difference(Kind(tool, "wrong_program", text, "prompt"))
        return _between_texts(faulty, fixed, tool, f"the `{program}` command")
    if key:
        return _between_texts(faulty, fixed, tool, f"`{key}` of {tool}")
    return _between_texts(faulty, fixed, tool, f"the input of {tool}")


def _between_texts(faulty: str, fixed: str, tool: str, subject: str) -> Difference:
    given, wanted = (_NUMBER.findall(text[:_READ]) for text in (faulty, fixed))
    said, right = (frozenset(_WORD.findall(text[:_READ].casefold())) for text in (faulty, fixed))
    name = _text_kind(given, wanted, said == right)
    text, part = _TEXT_KINDS[name]
    return Difference(Kind(tool, name, f"{subject} {text}", part, subject), said - right, right - said)


def _text_kind(given: list[str], wanted: list[str], same_words: bool) -> str:
    """From the numbers of the faulty text and of the fix."""
    # A text with no number at all may say the same in words.
    if not (given and wanted):
        return WORDING
    extra, missing = set(given) - set(wanted), set(wanted) - set(given)
    if extra and missing:
        return "number"
    if extra:
        return "extra"
    if missing:
        return "missing"
    if same_words and given != wanted and sorted(given) == sorted(wanted):
        return "order"
    return WORDING


def _program(command: str) -> str:
    words = _SETTING_UP.sub("", command[:_READ], count=1).split() or command.split() or [""]
    return words[0].rpartition("/")[2][:40]


def _text(value: object) -> str:
    if isinstance(value, list) and len(value) == 3 and value[1] in ("-c", "-lc"):
        return str(value[2])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
