"""The Responses API's items, read by the adapter that the gateway uses."""

from collections.abc import Iterator
from typing import Any

from misstep.models.protocols import responses
from misstep.traces.messages import Message, content_of
from misstep.traces.records import BadRecord
from misstep.traces.values import dig, first, objects, text_of

_OWN = ("id", "call_id", "type", "status", "name", "server_label")
_RESULTS = ("output", "outputs", "results", "result", "tools", "error")
# Codex's marks, and a hosted server's list of tools, are nobody's turn.
_NO_STEP = ("compaction", "compaction_summary", "ghost_snapshot", "mcp_list_tools", "additional_tools")


def is_item(value: Any) -> bool:
    """One that no list of chat messages has."""
    kind = text_of(dig(value, "type"))
    return dig(value, "role") is None and (
        kind in ("reasoning", "item_reference") or kind.endswith(("_call", "_output"))
    )


def read_items(items: Any, name: str = "input") -> list[Message]:
    """Items that follow each other with no result between them are one reply."""
    listed = [{"role": "user", "content": items}] if isinstance(items, str) else objects(items, name)
    wire = [each for item in listed for each in _as_function_items(item)]
    return [
        Message(
            message.role,
            "\n".join(
                f"[{part.name or part.kind}]" if part.kind in ("image", "other") else part.text
                for part in message.parts
                if part.kind not in ("reasoning", "tool_call")
            ),
            calls=message.calls,
            call_id=next((part.id for part in message.parts_of("tool_result")), ""),
            reasoning="\n".join(filter(None, (part.text for part in message.parts_of("reasoning")))),
        )
        for message in responses.read_request({"input": wire}).messages
    ]


def _as_function_items(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A hosted tool's item is its call and its result in one."""
    kind, call_id = text_of(item.get("type") or "message"), text_of(first(item, "call_id", "id"))
    result = first(item, *_RESULTS)
    output = {"type": "function_call_output", "call_id": call_id, "output": content_of(result)}
    if kind in ("message", "reasoning"):
        yield item
    elif kind.endswith(("_output", "_response")):
        yield output
    elif kind.endswith(("_call", "_request")):
        others = {key: value for key, value in item.items() if key not in (*_OWN, *_RESULTS)}
        arguments = text_of(first(item, "arguments", "input", "action") or others or "")
        name = text_of(item.get("name")) or kind.removesuffix("_call")
        yield {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        if result is not None:
            yield output | ({"output": "[image]"} if kind == "image_generation_call" else {})
    elif kind not in _NO_STEP:
        raise BadRecord(f"it has an item of the unknown type {kind[:60]!r}")
