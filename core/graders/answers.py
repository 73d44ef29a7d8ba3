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
        elif _replaces(each, chosen, fits):
            chosen = replace(each, before=chosen.before)
        elif fits and chosen.before is not None and not fits(first_sentence(chosen.text)):
            chosen = each
    return chosen.text if chosen else None


def _replaces(later: _Marked, earlier: _Marked, fits: Callable[[str], object] | None) -> bool:
    if fits:
        return bool(fits(first_sentence(later.text)))
    before = later.before or ""
    if _REMARK.match(later.text) or re.search(r"\b(?:this|that) $", before, re.IGNORECASE):
        return False
    return earlier.before is not None or bool(_CORRECTION.search(before))


def _marked(reply: str) -> Iterator[_Marked]:
    last: _Marked | None = None
    for marker in _MARKER.finditer(reply):
        if last and last.boxed and marker.start() < last.end:
            continue
        found, enclosed = _after(marker), bool(marker["box"] or marker["tag"])
        inner = enclosed and len(found) < 500 and final_answer(found)
        text = inner or unwrapped(found)
        if not text:
            continue
        if last and _adds_to(last, marker) and text != last.text:
            text = f"{last.text}, {text}"
        last = _Marked(text, marker.end() + len(found) + 1, enclosed, _lead_up(marker))
        yield last


def _after(marker: re.Match[str]) -> str:
    rest = marker.string[marker.end() :]
    if marker["box"]:
        return _braced(rest)
    if marker["tag"]:
        return re.split(r"</(?:final_)?answer>", rest, maxsplit=1, flags=re.IGNORECASE)[0]
    return _following(rest)


def _adds_to(last: _Marked, marker: re.Match[str]) -> bool:
    """Whether two boxes are the items of one answer, with a comma, "and" or "or" between them."""
    between = _BETWEEN_BOXES.fullmatch(marker.string, last.end, marker.start())
    return bool(last.boxed and marker["box"] and between and re.search(",|and|or", between[0]))


def _lead_up(marker: re.Match[str]) -> str | None:
    before = marker.string[max(marker.start() - 60, 0) : marker.start()]
    if marker["prose"] or (marker[0][0] in "aA" and not _LABEL_OPENING.search(before)):
        return before.rpartition("\n")[2]
    return None


def _following(rest: str) -> str:
    """The rest of the line, or the block of mathematics or code that the line leads up to."""
    rest = re.sub(r"\A(?:[*_]+(?=\s)|[\s}]+)*", "", rest)
    line, _, later = rest.partition("\n")
    leads_up = re.search(r"(?::|\bis|\bare)[*_\s]*$", line[-20:])
    block = _BLOCK.match(rest) or (leads_up and _BLOCK.match(later.lstrip()))
    if block and (leads_up or len(block[0]) > len(line.strip())):
        return block[0]
    return line


def unwrapped(text: str) -> str:
    """The text without the Markdown and the LaTeX that enclose all of it."""
    for _ in range(12):
        text = text.strip()
        inner = _inside(text.removesuffix(".").rstrip())
        if inner is None:
            break
        text = inner
    return text


def _inside(text: str) -> str | None:
    """What the outermost wrapper holds. None if there is no wrapper."""
    wrapper, command = _WRAPPERS.fullmatch(text), _COMMAND.match(text)
    if wrapper:
        inner = next(each for each in wrapper.groups() if each is not None)
        # "**a** and **b**" is two wrappers, and not one.
        if not (text[:2] in ("**", "$$", "\\(", "\\[") and text[:2] in inner):
            return inner
    if command and _braced(text[command.end() :]) == text[command.end() : -1] and text.endswith("}"):
        return text[command.end() : -1]
    if text.count("**") == 1 and "**" in (text[:2], text[-2:]):
        # The emphasis began before the marker.
        return text.strip("*")
    return None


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
    if len(text) <= length:
        return text
    return text[: length - 3] + "..."


def require(tasks: Sequence[Task], fit: Callable[[Task], object], need: str, fix: str) -> None:
    """Raise InputError that names the first few tasks which a grader cannot use."""
    unfit = [task for task in tasks if not fit(task)]
    if unfit:
        shown = ", ".join(f"task {task.id!r} (answer {clip(task.answer, 40)!r})" for task in unfit[:5])
        if len(unfit) > 5:
            shown += f" and {len(unfit) - 5} more"
        raise InputError(f"{need}, which does not hold for {shown}. {fix}")
