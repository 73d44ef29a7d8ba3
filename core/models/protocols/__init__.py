"""Wire protocols: adapters between a provider's JSON and typed messages."""

from dataclasses import replace

import orjson

from misstep.models.protocols import chat, messages, responses
from misstep.models.protocols.base import Json, Protocol, json_of
from misstep.records.messages import Action, Request, ToolCall

PROTOCOLS: dict[str, Protocol] = {chat.NAME: chat, responses.NAME: responses, messages.NAME: messages}


def request_json(request: Request) -> bytes:
    """In the protocol of its options. A message that came in another protocol is translated."""
    return json_of(PROTOCOLS[request.options.protocol].write_request(request))


def write_request(request: Request) -> Json:
    """The same, as an object of the caller's own."""
    return dict(orjson.loads(request_json(request)))


def translated(fields: Json, source: str, target: str) -> Json:
    """All of a request but its messages. Raises InputError for a field that `target` cannot express."""
    if source == target:
        return fields
    return PROTOCOLS[target].from_chat(PROTOCOLS[source].to_chat(fields))


def edited(original: Action, text: str, calls: tuple[ToolCall, ...]) -> Action:
    """Another text and other calls, with the original's reasoning, signatures and token counts."""
    finish = original.finish and replace(original.finish, reason="end", stop_sequence=None)
    if original.provider is None:
        return Action(text, calls, original.reasoning, None, finish)
    return replace(PROTOCOLS[original.provider.protocol].edit(original, text, calls), finish=finish)
