"""A terminal run as a person reads it: commands without JSON's escapes, and the files that a step changed."""

import json
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from misstep.models.text_tools import CALL

MAX_FILES = 4
_MAX_PATH = 80
COMMAND_KEYS = ("command", "cmd")
_NATIVE_NAME = re.compile(r'\{"name": ?"([^"]+)"')
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_MORE_FILES = re.compile(r"^\[([\d,]+) more files changed]$", re.M)
_CLOSING = re.compile(r"\s*\)")
_SIDES = {" ": 2, "+": 1, "-": 1}
"""How many of a hunk's two sides a line is on, by its first character."""
_DECODER = json.JSONDecoder(strict=False)


def tools_called(steps: Iterable[tuple[str, str | None]]) -> set[str]:
    """From each step's agent and native calls."""
    names = set()
    for agent, calls in steps:
        if agent.startswith("tool:"):
            names.add(agent.removeprefix("tool:"))
        names.update(_NATIVE_NAME.findall(calls or ""))
    return names


def unescaped(content: str, tools: Collection[str]) -> str:
    """Rewrites each call that has a command or a text of several lines. Broken JSON stays as it is."""
    parts, position = [], 0
    for opening in CALL.finditer(content):
        if opening[1] not in tools or opening.start() < position:
            continue
        try:
            arguments, end = _DECODER.raw_decode(content, opening.end())
            shown = isinstance(arguments, dict) and _call(opening[1], arguments)
        except (ValueError, RecursionError):
            continue
        closing = _CLOSING.match(content, end)
        if shown and closing:
            parts += [content[position : opening.start(1)], shown.encode(errors="replace").decode()]
            position = closing.end()
    return "".join(parts) + content[position:]


def _call(name: str, arguments: dict[str, object]) -> str | None:
    key = next((key for key in COMMAND_KEYS if key in arguments), None)
    if not (key or any(isinstance(value, str) and "\n" in value for value in arguments.values())):
        return None
    lines = [f"{name}:"]
    if key:
        lines[0] += f" {_command(arguments[key])}"
    for other, value in arguments.items():
        if other != key:
            text = _text(value)
            lines.append(f"[{other}]\n{text}" if "\n" in text else f"[{other}] {text}")
    return "\n".join(lines)


def _command(value: object) -> str:
    if not (isinstance(value, list) and all(isinstance(word, str) for word in value)):
        return _text(value)
    return str(value[2]) if len(value) == 3 and value[1] in ("-c", "-lc") else shlex.join(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(slots=True)
class ChangedFile:
    verb: str
    path: str
    added: int = 0
    removed: int = 0

    def __str__(self) -> str:
        path = self.path
        if len(path) > _MAX_PATH:
            path = f"...{path[3 - _MAX_PATH :]}"
        if self.added or self.removed:
            return f"{self.verb} {path} (+{self.added} -{self.removed})"
        return f"{self.verb} {path}"

    @classmethod
    def between(cls, old: str, new: str) -> "ChangedFile":
        if old == "/dev/null":
            return cls("added", new)
        if new == "/dev/null":
            return cls("deleted", old)
        return cls("changed", new)


@lru_cache(maxsize=512)
def files_note(diff: str) -> str:
    """One line, such as `changed /app/a.py (+2 -1), deleted /app/b.py (+0 -9)`."""
    files = _changed_files(diff)
    more = len(files[MAX_FILES:]) + sum(int(n.replace(",", "")) for n in _MORE_FILES.findall(diff))
    note = ", ".join(map(str, files[:MAX_FILES]))
    if more:
        note += f", and {more:,} more"
    return note


def _changed_files(diff: str) -> list[ChangedFile]:
    """A hunk's lines are counted, because a file's own text can look like a header."""
    files: list[ChangedFile] = []
    old, left = "", 0
    for line in diff.split("\n"):
        if files and left > 0 and line[:1] in _SIDES:
            files[-1].added += line[0] == "+"
            files[-1].removed += line[0] == "-"
            left -= _SIDES[line[0]]
        elif hunk := _HUNK.match(line):
            left = int(hunk[1] or 1) + int(hunk[2] or 1)
        elif line.startswith("--- "):
            old = line[4:]
        elif line.startswith("+++ "):
            files.append(ChangedFile.between(old, line[4:]))
        else:
            left = 0
    return files
