"""Completes a chat history that a server refused for its form, as it may after an edited step."""

import re

import orjson

from misstep.models.protocols.base import Json
from misstep.records.ids import digest

# Google documents this value for a call that its model did not write.
UNSIGNED = "skip_thought_signature_validator"


def completed(request: bytes, refusal: str) -> bytes:
    """With what the refusal says is missing. The provider's own fields are never changed."""
    body = orjson.loads(request)
    messages = body["messages"]
    replies = [message for message in messages if message.get("role") == "assistant"]
    if "thought_signature" in refusal:
        _sign_calls(replies)
    if "reasoning_content" in refusal:
        for reply in replies:
            reply.setdefault("reasoning_content", "")
    if "Tool call id was" in refusal:
        _shorten_ids(messages, replies)
    if "role 'user' after role 'tool'" in refusal:
        for index in reversed(range(1, len(messages))):
            if (messages[index - 1].get("role"), messages[index].get("role")) == ("tool", "user"):
                messages.insert(index, {"role": "assistant", "content": "OK"})
    return orjson.dumps(body)


def _sign_calls(replies: list[Json]) -> None:
    for reply in replies:
        if reply.get("tool_calls"):
            reply["tool_calls"][0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})


def _shorten_ids(messages: list[Json], replies: list[Json]) -> None:
    for reply in replies:
        for call in reply.get("tool_calls") or ():
            call["id"] = _short(call["id"])
    for message in messages:
        if "tool_call_id" in message:
            message["tool_call_id"] = _short(message["tool_call_id"])


def _short(call_id: str) -> str:
    """Mistral takes only nine letters or digits."""
    return call_id if re.fullmatch(r"[A-Za-z0-9]{9}", call_id) else digest(call_id)[:9]
