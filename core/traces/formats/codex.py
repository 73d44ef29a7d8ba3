"""Codex's rollout files: Responses items, among events that repeat them."""

import re
from typing import Any

from misstep.traces.items import read_items
from misstep.traces.records import Trace
from misstep.traces.transcript import Transcript
from misstep.traces.values import dig, has, text_of

NAME = "codex"
_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ABORTED = "turn_aborted"
_ENDINGS = ("error", "stream_error", _ABORTED)
# Codex sends these in the user's name.
_CONTEXT = re.compile(
    r"\s*(?:<(?:environment_context|user_instructions|permissions|turn_aborted|INSTRUCTIONS)"
    r"|# AGENTS\.md instructions)"
)


def parts_in(value: Any, last: str | None) -> list[tuple[str, Any]] | None:
    if not (has(value, "type", "payload") and (last or value["type"] in _KINDS)):
        return None
    if value["type"] == "session_meta":
        return [(text_of(dig(value, "payload", "id")), {"type": "session_meta"})]
    if value["type"] == "response_item" or dig(value, "payload", "type") in _ENDINGS:
        return [(last or "1", value)]
    return []


def record_of(run: str, parts: list[Any]) -> Any:
    """A turn that was aborted counts only if the session did not go on after it."""
    earlier = [part for part in parts[:-1] if dig(part, "payload", "type") != _ABORTED]
    return {"codex_lines": [*earlier, *parts[-1:]]}


def matches(record: Any) -> bool:
    return has(record, "codex_lines")


def read(record: Any) -> Trace:
    lines, transcript = record["codex_lines"], Transcript()
    said = read_items([line["payload"] for line in lines if line["type"] == "response_item"])
    for message in said:
        if not (message.role == "user" and _CONTEXT.match(message.text)):
            transcript.tell(message)
    broken = lines[-1]["type"] == "event_msg" or (said and said[-1].text.startswith(f"<{_ABORTED}>"))
    return transcript.finish(NAME, record, outcome="error" if broken else "unknown")
