"""Tool calls as plain text, for models that are served without native ones.

A call is a line that starts with `name(arguments)`. The arguments are a JSON object or, for a tool
with one required parameter, its bare value. Native calls are shown to readers in the same form.
"""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from misstep.models.replies import without_thinking
from misstep.records import Action, Request, ToolCall, ToolSchema

CALL = re.compile(r"^[ \t`]*([A-Za-z_][\w.-]*)\(", re.M)
# In a shell command: what is escaped, quoted or a comment, a heredoc's start, and what opens or closes.
_SHELL = re.compile(
    r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s(])\#[^\n]*|<<<"""
    r"""|<<-?[ \t]*\\?(?P<quote>['"]?)(?P<end>[A-Za-z_][\w.-]*)(?P=quote)"""
    r"""|(?P<case>\bcase\s+\S+\s+in\b)|\besac\b|[()\n]""",
    re.S,
)
_HEADING = "To use a tool, reply with one call on a line of its own:"


def instructions(tools: Sequence[ToolSchema]) -> str:
    lines = [_HEADING]
    for tool in tools:
        names = list(tool.parameters.get("properties", {}))
        form = "{" + ", ".join(f'"{name}": ...' for name in names) + "}"
        if len(names) == 1:
            form = names[0]
        lines.append(f"{tool.name}({form}) - {tool.description}")
    return "\n".join(lines)


def described_tools(prompt: str) -> list[str]:
    """The names in a prompt's `instructions`."""
    return CALL.findall(prompt.partition(_HEADING)[2])


def find_call(text: str, names: Collection[str]) -> tuple[re.Match[str], int] | None:
    """The first call's opening, and where its closing bracket stands."""
    start = len(text) - len(without_thinking(text))
    for opening in CALL.finditer(text, start):
        if opening[1] in names:
            return opening, _closing(text, opening.end(), shell=opening[1] == "bash")
    return None


def parse_call(text: str, tools: Sequence[ToolSchema]) -> ToolCall | None:
    by_name = {tool.name: tool for tool in tools}
    found = find_call(text, by_name)
    if not found:
        return None
    opening, end = found
    written = text[opening.end() : end].strip()
    return ToolCall("call_0", opening[1], _as_json(written, by_name[opening[1]].parameters))


def without_native_tools(request: Request) -> list[dict[str, str]]:
    """The request's messages as plain text turns, with its tools described in the system prompt."""
    messages = [
        {"role": "user" if message.role == "tool" else message.role, "content": Action.of(message).content}
        for message in request.messages
    ]
    tools = request.options.tools
    if tools:
        prompt = ""
        if messages[0]["role"] == "system":
            prompt = messages.pop(0)["content"] + "\n"
        messages.insert(0, {"role": "system", "content": prompt + instructions(tools)})
    return messages


def _closing(text: str, start: int, shell: bool) -> int:
    body = text[start:]
    if body.lstrip().startswith(("{", '"')):
        try:
            end = start + json.JSONDecoder(strict=False).raw_decode(body, len(body) - len(body.lstrip()))[1]
            if text[end:].lstrip().startswith(")"):
                return end
        except (ValueError, RecursionError):
            pass
    if shell and (closing := _closing_in_shell(text, start)) is not None:
        return closing
    line = body.split("\n", 1)[0].rstrip(" `.")
    if line.endswith(")") and line.count(")") > line.count("("):
        return start + len(line) - 1
    depth = 1
    for index, char in enumerate(body):
        depth += (char == "(") - (char == ")")
        if depth == 0:
            return start + index
    return len(text)


def _closing_in_shell(text: str, at: int) -> int | None:
    """Brackets in quotes, comments, heredocs and the patterns of a `case` do not count."""
    opened: list[str] = []
    heredocs: list[str] = []
    while token := _SHELL.search(text, at):
        at = token.end()
        if token["end"]:
            heredocs.append(token["end"])
        elif token[0] == "\n":
            at = _past_heredocs(text, at, heredocs)
            heredocs.clear()
        elif token["case"] or token[0] == "(":
            opened.append("esac" if token["case"] else ")")
        elif opened and token[0] == opened[-1]:
            opened.pop()
        elif token[0] == ")" and not opened:
            return token.start()
    return None


def _past_heredocs(text: str, at: int, end_words: list[str]) -> int:
    for word in end_words:
        end = re.compile(rf"^\t*{re.escape(word)}(?=$|[ \t]*\))", re.M).search(text, at)
        if end:
            at = end.end()
    return at


def _as_json(written: str, parameters: dict[str, Any]) -> str:
    try:
        value = json.loads(written or "{}", strict=False)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return json.dumps(value)
    names = parameters.get("required") or list(parameters.get("properties", {}))
    if len(names) != 1:
        return written
    if isinstance(value, str):
        return json.dumps({names[0]: value})
    keyword = re.match(rf"{re.escape(names[0])}\s*=(?!=)\s*", written)
    if keyword:
        return _as_json(written[keyword.end() :], parameters)
    return json.dumps({names[0]: written})
