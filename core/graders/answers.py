"""Finds the final answer in a reply, and the gold answer in any text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from misstep.records import Task
from misstep.records.errors import InputError

TAIL = 20_000
"""Characters at the end of a reply that are searched for its answer."""
_MARKER = re.compile(
    r"""(?P<box>\\(?:boxed|fbox)\ ?\{)
    | (?P<tag><(?:final_)?answer>)
    | (?<!\#)\#{4}\ ?(?=[-$\d])(?!\d+[.):]\s+\S)
    | ^[#*_\ ]{1,10}(?:final\ )?answer[*_\ ]{0,4}\r?$
    | \banswer[*_}\ ]{0,4}[:=\uff1a]
    | (?P<prose>\b(?:answer|correct\ (?:option|choice))[*_]{0,2}\ is\b[*_\ ]{0,4}:?)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_BLOCK = re.compile(
    r"\\\[.*?\\\]|\$\$.*?\$\$|```.*?```|\\begin\{((?:equation|align|gather)\*?)\}.*?\\end\{\1\}", re.DOTALL
)
_WRAPPERS = re.compile(
    r"""```(?:[\w+-]*\r?\n)?(.*)``` | \\\[(.*)\\\] | \\\((.*)\\\) | \$\$(.*)\$\$ | \$([^$]*)\$ | `([^`]*)`
    | \\begin\{(?:equation|align|gather)\*?\}(.*)\\end\{\w+\*?\} | \*\*(.*)\*\* | __(.*)__ | \*([^*]*)\*
    | \\displaystyle\b(.*)""",
    re.DOTALL | re.VERBOSE,
)
_COMMAND = re.compile(r"\\(?:boxed|fbox|text|textbf|textit|textrm|mathbf|mathrm|mbox) ?\{")
_BETWEEN_BOXES = re.compile(r"(?:[ $,*]|\\[() ,]|\\quad|\\text\{|\}|and|or|\w ?=){1,24}")
# What may stand before "answer:" in its sentence, for that to be a label and not a remark.
_LABEL_OPENING = re.compile(
    r"(?:^|[.!?,\n])\W*(?:(?:so|the|my|final|correct|text\w*)\W+){0,4}$", re.IGNORECASE
)
_REMARK = re.compile(
    r"(?:right|correct|the same|safe|from|based|consistent|valid|unique|verified|confirmed|reasonable|"
    r"supported|given|indeed|also|clear|certain|final|exact|in|because|not|an? (?:integer|whole))\b",
    re.IGNORECASE,
)
_CORRECTION = re.compile(r"\b(?:final|correct\w*|actually|wait|sorry|no|instead|reflection|mistake)\b", re.I)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")


@dataclass(frozen=True, slots=True)
class _Marked:
    text: str
    end: int
    boxed: bool
    before: str | None
    """For a sentence that merely holds the words, what leads up to them. None for a box or a label."""


def final_answer(reply: str, fits: Callable[[str], object] | None = None) -> str | None:
    """The last marked answer, less its wrappers. None without a marker.

    A later sentence with "answer is" replaces it only if that gives an answer too: one that `fits`.
    """
    chosen: _Marked | None = None
    for each in _marked(reply[-TAIL:]):
        if chosen is None or each.before is None:
            chosen = each
        elif fits(first_sentence(each.text)) if fits else _is_another_answer(each, chosen):
            chosen = replace(each, before=chosen.before)
        elif fits and chosen.before is not None and not fits(first_sentence(chosen.text)):
            chosen = each
    return chosen.text if chosen else None


def _is_another_answer(later: _Marked, earlier: _Marked) -> bool:
    before = later.before or ""
    if _REMARK.match(later.text) or re.search(r"\b(?:this|that) $", before, re.IGNORECASE):
        return False
    return earlier.before is not None or bool(_CORRECTION.search(before))


def _marked(reply: str) -> Iterator[_Marked]:
    last: _Marked | None = None
    for marker in _MARKER.finditer(reply):
        if last and last.boxed and marker.start() < last.end:
            continue
        rest, before = reply[marker.end() :], reply[max(marker.start() - 60, 0) : marker.start()]
        if marker["box"]:
            found = _braced(rest)
        elif marker["tag"]:
            found = re.split(r"</(?:final_)?answer>", rest, maxsplit=1, flags=re.IGNORECASE)[0]
        else:
            found = _following(rest)
        enclosed, end = bool(marker["box"] or marker["tag"]), marker.end() + len(found) + 1
        if not (text := (enclosed and len(found) < 500 and final_answer(found)) or unwrapped(found)):
            continue
        beside = last and last.boxed and _BETWEEN_BOXES.fullmatch(reply, last.end, marker.start())
        if last and beside and marker["box"] and text != last.text and re.search(",|and|or", beside[0]):
            text = f"{last.text}, {text}"
        remark = marker["prose"] or (marker[0][0] in "aA" and not _LABEL_OPENING.search(before))
        yield (last := _Marked(text, end, enclosed, before.rpartition("\n")[2] if remark else None))


def _following(rest: str) -> str:
    """The rest of the line, or the block of mathematics or code that the line leads up to."""
    rest = re.sub(r"\A(?:[*_]+(?=\s)|[\s}]+)*", "", rest)
    line, _, later = rest.partition("\n")
    leads_up = re.search(r"(?::|\bis|\bare)[*_\s]*$", line[-20:])
    block = _BLOCK.match(rest) or (leads_up and _BLOCK.match(later.lstrip()))
    return block[0] if block and len(block[0]) > len(line.strip()) * (not leads_up) else line


def unwrapped(text: str) -> str:
    """Without the Markdown and the LaTeX that enclose all of it."""
    for _ in range(12):
        text = text.strip()
        bare = text.removesuffix(".").rstrip()
        wrapper, command = _WRAPPERS.fullmatch(bare), _COMMAND.match(bare)
        inner = next(each for each in wrapper.groups() if each is not None) if wrapper else ""
        if (wrapper and not (bare[:2] in ("**", "$$", "\\(", "\\[") and bare[:2] in inner)) or (
            command and len(inner := _braced(bare[command.end() :])) == len(bare) - command.end() - 1
        ):
            text = inner
        elif bare.count("**") == 1 and "**" in (bare[:2], bare[-2:]):
            # The emphasis began before the marker.
            text = bare.strip("*")
        else:
            break
    return text


def first_sentence(text: str) -> str:
    return unwrapped(_SENTENCE_END.split(text, maxsplit=1)[0])


def last_block(reply: str) -> str | None:
    """The inside of the last fenced or displayed block."""
    blocks = [block[0] for block in _BLOCK.finditer(reply[-TAIL:])]
    return unwrapped(blocks[-1]) if blocks else None


def _braced(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return text[: brace.start()]
    return text


def contains_phrase(text: str, phrase: str) -> bool:
    """Whether `phrase` stands whole in `text`: "5" is not in "15" or "2.5". Case and spacing do not count."""
    words = [re.escape(word) for word in phrase.casefold().split()]
    pattern = r"(?<!\w)(?<!\d[.,])" + r"\s+".join(words) + r"(?!\w)(?![.,]\d)"
    return bool(words) and re.search(pattern, text.casefold()) is not None


def clip(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def require(tasks: Sequence[Task], fit: Callable[[Task], object], need: str, fix: str) -> None:
    """Raise InputError that names the first few tasks which a grader cannot use."""
    if unfit := [task for task in tasks if not fit(task)]:
        shown = ", ".join(f"task {task.id!r} (answer {clip(task.answer, 40)!r})" for task in unfit[:5])
        more = f" and {len(unfit) - 5} more" if len(unfit) > 5 else ""
        raise InputError(f"{need}, which does not hold for {shown}{more}. {fix}")
