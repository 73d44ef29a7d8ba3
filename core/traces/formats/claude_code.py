"""Claude Code's session logs: a line for each block of a reply, among lines that are no messages."""

import re
from collections.abc import Iterator
from typing import Any

from misstep.records.messages import Message
from misstep.traces.endings import broke, reply_broke
from misstep.traces.messages import messages_of
from misstep.traces.parts import content_of
from misstep.traces.records import BadRecord, Trace
from misstep.traces.transcript import Transcript
from misstep.traces.turns import joined
from misstep.traces.values import Raw, dig, first, has, objects, text_of

NAME = "claude_code"
_NOTES = ("summary", "file-history-snapshot", "queue-operation")
_NOT_A_PROMPT = re.compile(
    r"\s*<(?:local-command-|command-(?:name|message)>(?:(?!<command-args>\s*[^<\s]).)*\Z)", re.S
)
_INTERRUPTED = "[Request interrupted by user"
_ERROR = "error"
_CLEAR = "<command-name>/clear<"
_SUBAGENT, _CLEARED = " subagent ", " after "


def parts_in(value: Any, last: str | None) -> list[tuple[str, Any]] | None:
    kind, session = dig(value, "type"), text_of(first(value, "sessionId", "session_id"))
    if last and _tells_of_an_error(value):
        return [(last, {"type": _ERROR})]
    if kind in ("user", "assistant") and has(value, "message"):
        if not has(value["message"], "content"):
            raise BadRecord("its `message` has no content")
        line = {key: part for key, part in value.items() if key != "toolUseResult"}
        return [(_run_of(line, session, last or ""), line)]
    in_log = isinstance(kind, str) and (session or last)
    if in_log and has(dig(value, "message"), "role", "content"):
        raise BadRecord(f"its message has the unknown type {kind[:60]!r}")
    is_note = kind in _NOTES or (in_log and not has(value, "messages"))
    return [] if is_note and not has(value, "traceId") else None


def _run_of(line: Raw, session: str, last: str) -> str:
    """A subagent's conversation is a run of its own, as is what follows /clear."""
    run, _, last_subagent = last.partition(_SUBAGENT)
    if not session or run.partition(_CLEARED)[0] != session:
        run = session or run or "1"
    if _CLEAR in content_of(line["message"].get("content"))[:200]:
        run = f"{session}{_CLEARED}{text_of(line.get('uuid'))}"
    if line.get("isSidechain") or line.get("parent_tool_use_id"):
        going_on = line.get("parentUuid") and last_subagent
        run += _SUBAGENT + text_of(
            first(line, "agentId", "parent_tool_use_id") or going_on or line.get("uuid")
        )
    return run


def _tells_of_an_error(line: Any) -> bool:
    kind, subtype = dig(line, "type"), dig(line, "subtype")
    if kind == "result":
        return broke(subtype) or (subtype == "success" and bool(line.get("is_error")))
    return (kind, subtype) == ("system", "api_error")


def record_of(run: str, parts: list[Any]) -> Any:
    """An error counts only if the session did not go on after it."""
    return {"loglines": [*(part for part in parts[:-1] if part["type"] != _ERROR), *parts[-1:]]}


def matches(record: Any) -> bool:
    return has(record, "loglines")


def read(record: Any) -> Trace:
    messages: list[Message] = []
    replies: dict[str, int] = {}
    broken = False
    for line in _telling(objects(record["loglines"], "loglines")):
        if line["type"] == _ERROR or line.get("isApiErrorMessage"):
            broken = True
            continue
        found = messages_of({"role": line["type"]} | line["message"])
        if line["type"] == "assistant":
            broken = reply_broke(line["message"])
        elif any(each.text.startswith(_INTERRUPTED) for each in found):
            broken = True
        reply = text_of(line["message"].get("id"))
        if reply and [each.role for each in found] == ["assistant"]:
            if reply in replies:
                messages[replies[reply]] = joined(messages[replies[reply]], found[0])
                continue
            replies[reply] = len(messages)
        messages += [each for each in found if not (each.role == "user" and _NOT_A_PROMPT.match(each.text))]
    transcript = Transcript()
    transcript.tell(*messages)
    return transcript.finish(NAME, record, outcome="error" if broken else "unknown")


def _telling(lines: list[Raw]) -> Iterator[Raw]:
    """The lines that hold a message or an error, once each: a session that is resumed may repeat them."""
    seen = set()
    for line in lines:
        if line.get("type") == _ERROR:
            yield line
        repeated = line.get("uuid") and line["uuid"] in seen
        if repeated or line.get("type") not in ("user", "assistant") or line.get("isMeta"):
            continue
        seen.add(line.get("uuid"))
        made_up = line.get("isCompactSummary") or dig(line, "message", "model") == "<synthetic>"
        if line.get("isApiErrorMessage") or not made_up:
            yield line
