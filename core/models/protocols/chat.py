"""OpenAI's Chat Completions protocol."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import orjson

from misstep.models.protocols.base import (
    Json,
    Reader,
    Unusable,
    as_text,
    came_in,
    count_of,
    joined_text,
    make_options,
    reply_with,
    well_formed,
    written_once,
)
from misstep.models.protocols.endings import ending_of
from misstep.models.protocols.layout import as_it_came, provider_of
from misstep.records.messages import (
    Action,
    Finish,
    Message,
    MessageRole,
    Options,
    Part,
    Request,
    ToolCall,
    ToolSchema,
)

NAME, PATH, LIMIT, STOP = "chat", "chat/completions", "max_tokens", "stop"
HINTS = (
    "messages",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
)
"""Fields that have no effect on a reply, and that a translation leaves out."""

_ROLES: dict[str, MessageRole] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
}
_REASONING = ("reasoning_content", "reasoning")


def make_request(
    messages: Sequence[Message], tools: Sequence[ToolSchema] = (), limit_set_by: str = "", **settings: Any
) -> Request:
    """A request of Misstep's own. Settings have this protocol's names, and None leaves one out."""
    fields: Json = {"messages": None}
    if tools:
        fields["tools"] = [*map(_tool_json, tools)]
    options = options_of(fields | {name: value for name, value in settings.items() if value is not None})
    return Request(tuple(messages), replace(options, limit_set_by=limit_set_by))


def json_format(schema: Json, name: str = "verdict") -> Json:
    """The `response_format` that asks for a reply which fits this schema."""
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}


def options_of(body: Json) -> Options:
    functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
    tools = (ToolSchema(f["name"], f.get("description") or "", f.get("parameters") or {}) for f in functions)
    # The messages keep their place, so that the request is sent in the order that it came in.
    return make_options(NAME, body | {"messages": None}, tools)


def read_request(body: Json, reader: Reader = operator.call) -> Request:
    return Request(tuple([reader(read_message, wire) for wire in body["messages"]]), options_of(body))


def write_request(request: Request) -> Json:
    return {**request.options.parsed, "messages": _written(request.messages)}


def read_message(wire: Json) -> Message:
    role = _ROLES.get(wire["role"], "user")
    if _is_plain(wire):
        return Message.of(role, wire["content"])
    calls = map(_read_call, wire.get("tool_calls") or ())
    message = Message(role, (*_read_reasoning(wire), *_read_content(role, wire), *calls))
    if not message.parts_of("other") and orjson.dumps(write_message(message)) == orjson.dumps(wire):
        return message
    return replace(message, provider=provider_of(NAME, wire, message))


def write_message(message: Message) -> Json:
    if came_in(message, NAME):
        wire: Json = as_it_came(message)
        return wire
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.parts[0].id, "content": message.text}
    wire = {"role": message.role, "content": joined_text(message)}
    if message.parts_of("image"):
        wire["content"] = [_write_part(part) for part in message.parts_of("text", "image")]
    calls = message.calls
    if calls:
        wire["content"] = wire["content"] or None
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    return wire


def read_usage(usage: Json) -> Finish:
    """Some servers count thinking only in the total."""
    prompt, said = count_of(usage, "prompt_tokens"), count_of(usage, "completion_tokens")
    hidden = max(count_of(usage, "total_tokens") - prompt - said, 0) if prompt else 0
    return Finish(
        prompt_tokens=prompt,
        completion_tokens=said + hidden,
        cached_tokens=count_of(usage, "prompt_tokens_details", "cached_tokens"),
        reasoning_tokens=count_of(usage, "completion_tokens_details", "reasoning_tokens") or hidden,
    )


def read_reply(reply: Json, counted: Finish) -> Action:
    choice = reply["choices"][0]
    # OpenRouter may say "stop" whatever its provider said, and gives the provider's word apart.
    ending = ending_of(choice.get("finish_reason"), choice.get("native_finish_reason"))
    message, sequence = choice["message"], choice.get("stop_reason")
    if not message.keys() & {"content", "tool_calls", "role"}:
        raise Unusable("the reply holds no message")
    if ending != counted.reason:
        counted = replace(counted, reason=ending)
    if ending == "end" and isinstance(sequence, str):
        counted = replace(counted, reason="stop_sequence", stop_sequence=sequence)
    wire = _as_history(message)
    if _is_plain(wire):
        return Action(wire["content"], finish=counted)
    return replace(_action_of(wire), finish=counted)


def edit(original: Action, text: str, calls: tuple[ToolCall, ...]) -> Action:
    """A call takes over the signature of the call in whose place it stands."""
    old, new = write_message(original.message), write_message(Action(text, calls).message)
    for own, earlier in zip(new.get("tool_calls", ()), old.get("tool_calls", ()), strict=False):
        own |= _others(earlier, *own)
    thinking = _thinking_chunks(old["content"])
    if thinking:
        new["content"] = [*thinking, {"type": "text", "text": text}]
    return _action_of(new | _others(old, "role", "content", "tool_calls"))


def own_fields(message: Message) -> int:
    wire = write_message(message)
    on_calls = sum(
        len(_others(call, "id", "type", "function", "index")) for call in wire.get("tool_calls", ())
    )
    return (
        on_calls
        + len(_others(wire, "role", "content", "tool_calls", "name"))
        + len(_thinking_chunks(wire.get("content")))
    )


def as_sent(body: Json) -> Json:
    return body | {"messages": [*map(_with_sound_calls, body["messages"])]}


def take_schema(fields: Json) -> Json | None:
    if (fields.get("response_format") or {}).get("type") != "json_schema":
        return None
    return dict(fields.pop("response_format")["json_schema"].get("schema") or {})


def to_chat(fields: Json) -> Json:
    return dict(fields)


def from_chat(fields: Json) -> Json:
    return fields


def text_of(content: Any) -> str:
    """A message's content, which may be null, a string or a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError("content is neither text nor a list of parts")
    return "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)


def _written(messages: Sequence[Message]) -> list[Json]:
    """In this protocol a tool's result holds no image, so a user's message with the images follows."""
    wires: list[Json] = []
    images: list[Part] = []
    for message in messages:
        if images and message.role != "tool":
            wires.append(write_message(Message("user", tuple(images))))
            images.clear()
        translated = message.provider and message.provider.protocol != NAME
        if translated and message.role == "system" and wires:
            _add_late_system_message(wires, message)
        else:
            wires.append(written_once(message, NAME, write_message))
        if translated and message.role == "tool":
            images += message.parts_of("image")
    if images:
        wires.append(write_message(Message("user", tuple(images))))
    return wires


def _add_late_system_message(wires: list[Json], message: Message) -> None:
    """Many chat templates take only one system message, the first."""
    wire = write_message(message)
    if wires[-1]["role"] == "system":
        wire["content"] = f"{text_of(wires.pop()['content'])}\n\n{joined_text(message)}"
    else:
        wire["role"] = "user"
    wires.append(wire)


def _is_plain(wire: Json) -> bool:
    """Whether it holds only a role and a text, just as `write_message` writes them."""
    if list(wire) != ["role", "content"] or wire["role"] not in ("system", "user", "assistant"):
        return False
    return isinstance(wire["content"], str) and wire["content"] != ""


def _with_sound_calls(wire: Json) -> Json:
    calls = wire.get("tool_calls")
    if not calls:
        return wire
    sound = [*map(_sound_call, calls)]
    if sound == calls:
        return wire
    return wire | {"tool_calls": sound}


def _sound_call(call: Json) -> Json:
    function = call.get("function")
    if not function:
        return call
    arguments = well_formed(function.get("arguments") or "")
    if arguments is function.get("arguments"):
        return call
    return call | {"function": function | {"arguments": arguments}}


def _action_of(wire: Json) -> Action:
    message = read_message(wire)
    if message.provider:
        return reply_with(NAME, wire, message)
    return Action.of(message)


def _thinking_chunks(content: Any) -> list[Json]:
    """Mistral gives reasoning as parts of the content."""
    if not isinstance(content, list):
        return []
    return [part for part in content if isinstance(part, dict) and part.get("type") == "thinking"]


def _as_history(reply: Json) -> Json:
    """A server's message as a later request repeats it, with those of its own fields that hold something."""
    text = text_of(reply.get("content") or reply.get("refusal"))
    calls = [
        {
            "id": str(call.get("id") or f"call_{index}"),
            "type": "function",
            "function": {
                "name": str(call["function"]["name"]),
                "arguments": as_text(call["function"].get("arguments") or "{}"),
            },
        }
        | _others(call, "id", "type", "function", "index")
        for index, call in enumerate(reply.get("tool_calls") or ())
    ]
    said: Json = {"content": text}
    if calls:
        said = {"content": text or None, "tool_calls": calls}
    if _thinking_chunks(reply.get("content")):
        said["content"] = reply["content"]
    return {"role": "assistant"} | said | _others(reply, "role", "content", "tool_calls", "refusal")


def _others(wire: Json, *known: str) -> Json:
    return {key: value for key, value in wire.items() if value and key not in known}


def _read_reasoning(wire: Json) -> list[Part]:
    for key in _REASONING:
        if wire.get(key) and isinstance(wire[key], str):
            return [Part.of("reasoning", wire[key])]
    return []


def _read_content(role: MessageRole, wire: Json) -> list[Part]:
    content, parts = wire.get("content"), []
    if isinstance(content, list):
        parts = [*map(_read_part, content)]
    elif text := text_of(content):
        parts = [Part.of("text", text)]
    if role != "tool":
        return parts
    result = Part.of("tool_result", text_of(content), str(wire.get("tool_call_id") or ""))
    return [result, *(part for part in parts if part.kind != "text")]


def _read_call(call: Json) -> Part:
    function = call.get("function") or {}
    arguments = as_text(function.get("arguments") or "")
    return Part.of("tool_call", arguments, str(call.get("id") or ""), function.get("name") or "")


def _read_part(part: Any) -> Part:
    if isinstance(part, str) or isinstance(part.get("text"), str):
        return Part.of("text", text_of([part]))
    if part.get("type") == "thinking":
        return Part.of("reasoning", text_of(part.get("thinking")))
    image = part.get("image_url")
    if image:
        return Part.of("image", image if isinstance(image, str) else image["url"])
    return Part.of("other", "", name=str(part.get("type")))


def _write_part(part: Part) -> Json:
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": part.text}}
    return {"type": "text", "text": part.text}


def _tool_json(tool: ToolSchema) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
