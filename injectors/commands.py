"""Finds the commands, paths and new text in a step, and changes a part of one without touching the rest."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal

from misstep.models.replies import thinking_of
from misstep.models.text_tools import find_call

Role = Literal["command", "path", "text", "patch"]
Span = tuple[int, int]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("", "command", "commands", "cmd", "script", "keystrokes"), "command"),
    **dict.fromkeys(("path", "file_path", "filePath", "file", "filename"), "path"),
    **dict.fromkeys(("new_string", "newString", "new_str", "new_text", "content", "file_text"), "text"),
}
_JSON_START = re.compile(r'\s*(?:\w+\s*=\s*)?(?=[{"])')
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?', re.S)
_JSON_CHARACTER = re.compile(r"\\u(?i:d[89ab])..\\u(?i:d[c-f])..|\\u....|\\.|.", re.S)
_FENCED = re.compile(r"^```(?:\w*bash\w*|sh|shell)[ \t]*\n(.*?)\n```", re.M | re.S)
_PATCH = re.compile(r"\s*(?:\*\*\* Begin Patch|diff --git |--- \S.*\n\+\+\+ )")
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*(['"]?)([A-Za-z_]\w*)\1.*\n""")
_TOKEN = re.compile(
    r"""\#[^\n]*|\\\n|(?P<end>&&|\|\||[;|&\n()])|(?P<redirect>\d?[<>]+(?:&\d)?)"""
    r"""|(?P<word>(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\;&|<>()])++)""",
    re.S,
)
_BEFORE_PROGRAM = re.compile(r"\w+=.*|sudo|time|env|timeout|\d+[sm]?|xargs|do|then|if|npx", re.S)


@dataclass(frozen=True, slots=True)
class Command:
    """One program with its arguments. Positions are those of `Argument.text`."""

    words: tuple[re.Match[str], ...]
    """From the program's name on."""
    joined_by: str
    """The operator before it, such as `&&`."""
    start: int
    """Where that operator is."""
    writes: bool
    """Whether its output is sent to a file."""
    heredoc: Span | None

    @property
    def program(self) -> str:
        return self.words[0][0].rpartition("/")[2]

    @property
    def line(self) -> str:
        return " ".join(word[0] for word in self.words)


@dataclass(frozen=True)
class Argument:
    """A string that a step gives to a tool, or the body of a fenced block."""

    role: Role
    text: str
    """Without JSON's escapes."""
    content: str
    """The whole step."""
    start: int
    escaped: bool

    def replaced(self, span: Span, new: str) -> str:
        """The step, with `new` in place of a span of `text`."""
        begin, end = map(self._position, span)
        written = json.dumps(new, ensure_ascii=False)[1:-1] if self.escaped else new
        return self.content[:begin] + written + self.content[end:]

    def _position(self, index: int) -> int:
        if not self.escaped:
            return self.start + index
        return next(islice(_JSON_CHARACTER.finditer(self.content, self.start), index, None)).start()

    @cached_property
    def commands(self) -> list[Command]:
        if self.role != "command":
            return []
        return list(_commands(self.text))


@lru_cache(maxsize=1024)
def arguments_of(content: str, tools: tuple[str, ...], native: bool = False) -> tuple[Argument, ...]:
    """Those of a step's calls or, with no call, its fenced shell blocks. In text only the first call runs."""
    found: list[Argument] = []
    position = aloud = len(thinking_of(content))
    while (native or position == aloud) and (call := find_call(content[position:], tools)):
        found += _of_call(content, position + call[0].end(), position + call[1])
        position += call[1]
    if position > aloud:
        return tuple(found)
    blocks = _FENCED.finditer(content, aloud)
    return tuple(Argument("command", block[1], content, block.start(1), False) for block in blocks)


def is_patch(text: str) -> bool:
    return bool(_PATCH.match(text))


def _of_call(content: str, start: int, end: int) -> Iterator[Argument]:
    opening = _JSON_START.match(content, start, end)
    if not (opening and _is_json(content[opening.end() : end])):
        text = content[start:end]
        if not text.lstrip().startswith("{"):
            yield Argument("patch" if is_patch(text) else "command", text, content, start, False)
        return
    key = ""
    for string in _JSON_STRING.finditer(content, opening.end(), end):
        text = json.loads(string[1], strict=False)
        if string[2]:
            key = text
        elif is_patch(text):
            yield Argument("patch", text, content, string.start() + 1, True)
        elif key in _ROLES:
            yield Argument(_ROLES[key], text, content, string.start() + 1, True)


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _commands(text: str) -> Iterator[Command]:
    shell, heredocs = _without_heredocs(text)
    words: list[re.Match[str]] = []
    joined_by, start, writes, heredoc = "", 0, False, None
    for token in _TOKEN.finditer(shell + "\n"):
        if token["word"] and (words or not _BEFORE_PROGRAM.fullmatch(token[0])):
            words.append(token)
        elif token["redirect"]:
            to_file = not shell[token.end() : token.end() + 6].lstrip().startswith("/dev/")
            writes |= token[0] in (">", ">>") and to_file
            heredoc = heredocs.get(token.start(), heredoc)
        elif token["end"] and words:
            yield Command(tuple(words), joined_by, start, writes, heredoc)
            words, joined_by, start, writes, heredoc = [], token[0], token.start(), False, None
        elif token["end"] and joined_by in ("", "\n"):
            joined_by, start = token[0], token.start()


def _without_heredocs(text: str) -> tuple[str, dict[int, Span]]:
    """The text with spaces for each heredoc, and each one's body by the position of its `<<`."""
    kept, bodies, position = [], {}, 0
    while opening := _HEREDOC.search(text, position):
        closing = re.compile(rf"^\t*{opening[2]}$", re.M).search(text, opening.end())
        body_end, end = closing.span() if closing else (len(text), len(text))
        bodies[opening.start()] = (opening.end(), body_end)
        kept += [text[position : opening.end()], " " * (end - opening.end())]
        position = end
    return "".join(kept) + text[position:], bodies
