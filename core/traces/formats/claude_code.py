"""Claude Code's session logs: a line for each block of a reply, among lines that are no messages."""

import re
from typing import Any

from misstep.traces.endings import broke, reply_broke
from misstep.traces.messages import Message, content_of, messages_of, tell
from misstep.traces.records import BadRecord, Trace
from misstep.traces.transcript import Transcript
from misstep.traces.values import dig, first, has, objects, text_of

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
    """A subagent's conversation is a run of its own, as is what follows /clear."""
    kind, session = dig(value, "type"), text_of(first(value, "sessionId", "session_id"))
    if last and _tells_of_an_error(value):
        return [(last, {"type": _ERROR})]
    if not (kind in ("user", "assistant") and has(value, "message")):
        in_log = isinstance(kind, str) and (session or last)
        if in_log and has(dig(value, "message"), "role", "content"):
            raise BadRecord(f"its message has the unknown type {kind[:60]!r}")
        is_note = kind in _NOTES or (in_log and not has(value, "messages"))
        return [] if is_note and not has(value, "traceId") else None
    if not has(value["message"], "content"):
        raise BadRecord("its `message` has no content")
    run = (last or "").partition(_SUBAGENT)[0]
    run = run if session and run.partition(_CLEARED)[0] == session else session or run or "1"
    if _CLEAR in content_of(value["message"].get("content"))[:200]:
        run = f"{session}{_CLEARED}{text_of(value.get('uuid'))}"
    if value.get("isSidechain") or value.get("parent_tool_use_id"):
        going_on = value.get("parentUuid") and (last or "").partition(_SUBAGENT)[2]
        run += _SUBAGENT + text_of(
            first(value, "agentId", "parent_tool_use_id") or going_on or value.get("uuid")
        )
    return [(run, {key: part for key, part in value.items() if key != "toolUseResult"})]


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
    seen, broken = set(), False
    for line in objects(record["loglines"], "loglines"):
        broken = broken or line.get("type") == _ERROR
        # A session that is resumed may repeat its lines.
        repeated = line.get("uuid") and line["uuid"] in seen
        if repeated or line.get("type") not in ("user", "assistant") or line.get("isMeta"):
            continue
        seen.add(line.get("uuid"))
        broken = broken or bool(line.get("isApiErrorMessage"))
        if (
            line.get("isApiErrorMessage")
            or line.get("isCompactSummary")
            or dig(line, "message", "model") == "<synthetic>"
        ):
            continue
        found = messages_of({"role": line["type"]} | line["message"])
        if line["type"] == "assistant":
            broken = reply_broke(line["message"])
        else:
            broken = broken or any(each.text.startswith(_INTERRUPTED) for each in found)
        reply = text_of(line["message"].get("id")) if len(found) == 1 and found[0].role == "assistant" else ""
        if reply in replies:
            messages[replies[reply]] = messages[replies[reply]].followed_by(found[0])
            continue
        replies |= {reply: len(messages)} if reply else {}
        messages += [each for each in found if not (each.role == "user" and _NOT_A_PROMPT.match(each.text))]
    transcript = Transcript()
    for message in messages:
        tell(transcript, message)
    return transcript.finish(NAME, record, outcome="error" if broken else "unknown")
