"""The messages in a model's request and in its response, whichever provider or framework wrote them."""

from typing import Any

from misstep.traces.items import is_item, read_items
from misstep.traces.messages import Message, is_message, messages_of
from misstep.traces.records import BadRecord
from misstep.traces.values import dig, first, has, objects, parsed, text_of


def conversation(raws: Any, name: str = "messages") -> list[Message]:
    raws = objects(parsed(raws), name)
    if any(map(is_item, raws)):
        return read_items(raws)
    return [message for raw in raws for message in messages_of(raw)]


def sent(request: Any) -> list[Message]:
    request = parsed(request)
    given = (
        first(request, "messages", "contents", "input", "prompt") if isinstance(request, dict) else request
    )
    if isinstance(given, str):
        return [Message("user", given)]
    if isinstance(given, list) and given and isinstance(given[0], list):
        # LangChain sends a batch.
        given = given[0]
    if has(request, "contents") and isinstance(given, list):
        given = [{"role": "user"} | each for each in objects(given, "contents")]
    if isinstance(given, list):
        # LangChain's handler for Langfuse lists the tools' schemas among the messages.
        given = [each for each in given if not has(dig(each, "content"), "function", "type")]
    return conversation([given] if is_message(given) else given or [])


def replied(response: Any) -> list[Message]:
    """Of several choices, the first. Raises BadRecord for a response in no known form."""
    written, response = response, parsed(response)
    if not isinstance(response, dict | list):
        return [] if written in (None, "") else [Message("assistant", text_of(written))]
    if isinstance(response, list):
        if not all(is_item(each) or is_message(each) for each in response):
            raise BadRecord("its response is a stream or a list, in no form that Misstep reads")
        return conversation(response, "response")
    if isinstance(response.get("output"), list):
        return read_items(response["output"], "output")
    options = first(response, "choices", "candidates", "generations")
    option = options[0] if options else response
    option = option[0] if isinstance(option, list) else option
    for raw in (option, dig(option, "message"), dig(option, "output", "message"), dig(option, "content")):
        if is_message(raw) or has(raw, "parts"):
            return messages_of({"role": "assistant"} | raw if has(raw, "parts") else raw)
    if has(option, "delta"):
        raise BadRecord("its response is one piece of a stream; log the whole reply")
    if any(has(option, key) for key in ("content", "text", "tool_calls", "toolCalls")):
        return messages_of(option | {"role": "assistant"})
    raise BadRecord(
        f"its response is in no form that Misstep reads: it has {', '.join(sorted(response)[:6])}"
    )
