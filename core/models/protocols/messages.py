"""Anthropic's Messages protocol."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from misstep.models.protocols import chat
from misstep.models.protocols.base import (
    UNSIGNED,
    Json,
    Unusable,
    as_object,
    as_text,
    came_in,
    count_of,
    joined_text,
    make_options,
    refuse_other_fields,
    reply_with,
    take,
    untranslatable,
    well_formed,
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

NAME, PATH, LIMIT, STOP = "messages", "messages", "max_tokens", "stop_sequences"
_HINTS = ("betas", "cache_control", "diagnostics", "inference_geo", "service_tier", "speed")
_MAX_CACHE_MARKS = 4
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_BUDGETS = {"low": 2048, "medium": 8192, "high": 2**62}


def options_of(body: Json) -> Options:
    tools = (
        ToolSchema(tool["name"], tool.get("description") or "", tool.get("input_schema") or {})
        for tool in body.get("tools") or ()
        if "name" in tool
    )
    return make_options(NAME, {k: v for k, v in body.items() if k not in ("messages", "system")}, tools)


def read_request(body: Json) -> Request:
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    wires = [wire for turn in (*system, *body["messages"]) for wire in _results_apart(turn)]
    return Request(tuple(map(read_message, wires)), options_of(body))


def write_request(request: Request) -> Json:
    system: list[Any] = []
    turns: list[Json] = []
    for message in request.messages:
        wire = write_message(message)
        if message.role == "system" and not turns:
            system.append(wire["content"])
        elif came_in(message, NAME) and "role" in wire:
            turns.append(wire)
        elif wire["content"]:
            # The results of parallel calls must stand in one message.
            role = "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] = [*_blocks(turns[-1]["content"]), *_blocks(wire["content"])]
            else:
                turns.append({"role": role, "content": wire["content"]})
    prompt = system[0] if len(system) == 1 else [block for each in system for block in _blocks(each)]
    return request.options.body | ({"system": prompt} if prompt else {}) | {"messages": turns}


def read_message(wire: Json) -> Message:
    wire = _with_inputs(wire, as_text)
    parts = tuple(part for block in _blocks(wire["content"]) for part in _read_block(block))
    role: MessageRole = wire["role"] if wire.get("role") in ("system", "assistant") else "user"
    message = Message("tool" if parts and parts[0].kind == "tool_result" else role, parts)
    return replace(message, provider=provider_of(NAME, wire, message))


def write_message(message: Message) -> Json:
    """Reasoning from another protocol is left out, because it has no signature."""
    if came_in(message, NAME):
        return _with_inputs(as_it_came(message), as_object)
    if all(part.kind == "text" for part in message.parts):
        return {"role": message.role, "content": joined_text(message)}
    parts = [p for p in message.parts if p.kind != "reasoning" and (p.kind != "text" or p.text.strip())]
    blocks = [*map(_write_block, parts)]
    if message.role == "tool" and len(blocks) > 1:
        blocks = [blocks[0] | {"content": [*_blocks(blocks[0]["content"]), *blocks[1:]]}]
    return {"role": message.role, "content": blocks}


def reply_blocks(action: Action) -> list[Json]:
    return _blocks(write_message(action.message)["content"])


def read_usage(usage: Json) -> Finish:
    """`input_tokens` leaves out what the cache read and wrote."""
    cached, written = (count_of(usage, f"cache_{name}_input_tokens") for name in ("read", "creation"))
    return Finish(
        prompt_tokens=count_of(usage, "input_tokens") + cached + written,
        completion_tokens=count_of(usage, "output_tokens"),
        cached_tokens=cached,
        reasoning_tokens=count_of(usage, "output_tokens_details", "thinking_tokens"),
    )


def read_reply(reply: Json, counted: Finish) -> Action:
    reason = reply.get("stop_reason")
    ending = "stop_sequence" if reason == "stop_sequence" else ending_of(reason)
    if not isinstance(reply["content"], list):
        raise Unusable("the reply holds no content")
    finish = replace(counted, reason=ending, stop_sequence=reply.get("stop_sequence"))
    return replace(_action_of(reply["content"]), finish=finish)


def edit(original: Action, text: str, calls: tuple[ToolCall, ...]) -> Action:
    """A new block has the fields that the server gives such blocks, and arguments in the usual spacing."""
    old = reply_blocks(original)
    usual = {block["type"]: block | ({"citations": None} if "citations" in block else {}) for block in old}
    kept = [block for block in old if block["type"] not in ("text", "tool_use")]
    said = [usual.get(block["type"], {}) | block for block in reply_blocks(Action(text, calls))]
    action = _action_of([*kept, *said])
    # The step shows malformed arguments as they were written.
    pairs = zip(action.calls, calls, strict=True)
    return replace(action, calls=tuple(a if well_formed(b.arguments) == b.arguments else b for a, b in pairs))


def own_fields(message: Message) -> int:
    return sum(
        bool(block.get("signature") or block.get("data"))
        for block in _blocks(write_message(message)["content"])
    )


def as_sent(body: Json) -> Json:
    """Thinking allows no sampling settings."""
    if asks_for_thinking(body):
        take(body, "temperature", "top_p")
    for turn in (turn for turn in body["messages"] if isinstance(turn["content"], list)):
        turn["content"] = [block for block in turn["content"] if block.get("signature") != UNSIGNED]
    _drop_extra_cache_marks(body)
    return body


def asks_for_thinking(body: Json) -> bool:
    return bool((body.get("thinking") or {}).get("type", "disabled") != "disabled")


def take_schema(fields: Json) -> Json | None:
    config = dict(fields.pop("output_config", None) or {})
    wanted = config.pop("format", None) or fields.pop("output_format", None)
    fields |= {"output_config": config} if config else {}
    return wanted["schema"] if wanted else None


def to_chat(fields: Json) -> Json:
    left = dict(fields)
    body = take(left, "max_tokens", "temperature", "top_p", "top_k", stop_sequences="stop")
    if tools := left.pop("tools", None):
        body["tools"] = [*map(_chat_tool, tools)]
    if choice := left.pop("tool_choice", None):
        named = {"type": "function", "function": {"name": choice.get("name")}}
        body["tool_choice"] = _CHOICES.get(choice["type"], named)
        body |= {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    if schema := take_schema(left):
        body["response_format"] = chat.json_format(schema, "output")
    config, budget = left.pop("output_config", {}), (left.pop("thinking", None) or {}).get("budget_tokens")
    by_budget = budget and next(name for name, most in _BUDGETS.items() if budget <= most)
    if effort := config.pop("effort", None) or by_budget:
        body["reasoning_effort"] = "high" if effort in ("xhigh", "max") else effort
    # Other protocols are sent no earlier thinking, so there is none to clear.
    edits = (left.pop("context_management", None) or {}).get("edits") or ()
    for name in (each["type"] for each in edits if not each["type"].startswith("clear_thinking")):
        raise untranslatable(f"the context edit {name!r}")
    refuse_other_fields(left | config, _HINTS)
    return body


def from_chat(fields: Json) -> Json:
    left = dict(fields)
    body = take(left, "max_tokens", "temperature", "top_p", "top_k") | take(left, max_completion_tokens=LIMIT)
    if stop := left.pop("stop", None):
        body[STOP] = [stop] if isinstance(stop, str) else stop
    if tools := left.pop("tools", None):
        body["tools"] = [*map(_own_tool, tools)]
    choice, alone = left.pop("tool_choice", None), left.pop("parallel_tool_calls", None) is False
    if tools and (choice or alone):
        body["tool_choice"] = _own_choice(choice or "auto")
        body["tool_choice"] |= {"disable_parallel_tool_use": True} if alone and choice != "none" else {}
    if (schema := chat.take_schema(left)) is not None:
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if left.get("response_format") == {"type": "text"}:
        del left["response_format"]
    if (effort := left.pop("reasoning_effort", None)) not in (None, "none"):
        body["thinking"] = {"type": "adaptive"}
        body.setdefault("output_config", {})["effort"] = "low" if effort == "minimal" else effort
    refuse_other_fields(left, chat.HINTS)
    return body


def _drop_extra_cache_marks(body: Json) -> None:
    """A taped history and its live ending each bring their own. The earliest among the messages go."""
    blocks = [block for turn in body["messages"] for block in _blocks(turn["content"])]
    results = [_blocks(b.get("content")) if b.get("type") == "tool_result" else [] for b in blocks]
    inner = [each for block, held in zip(blocks, results, strict=True) for each in (*held, block)]
    others = [body, *(body.get("tools") or ()), *_blocks(body.get("system"))]
    room = _MAX_CACHE_MARKS - sum(bool(each.get("cache_control")) for each in others)
    for block in [block for block in reversed(inner) if block.get("cache_control")][max(room, 0) :]:
        del block["cache_control"]


def _action_of(blocks: list[Json]) -> Action:
    wire = {"role": "assistant", "content": blocks}
    return reply_with(NAME, _with_inputs(wire, as_text), read_message(wire))


def _results_apart(turn: Json) -> list[Json]:
    """Each result is a message, as in the other protocols. One without a role continues the turn before."""
    groups: list[list[Json]] = []
    for are_results, run in groupby(_blocks(turn["content"]), lambda b: b["type"] == "tool_result"):
        blocks = list(run)
        groups += [[block] for block in blocks] if are_results else [blocks]
    if len(groups) < 2:
        return [turn]
    return [turn | {"content": groups[0]}, *({"content": group} for group in groups[1:])]


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content or ())


def _with_inputs(wire: Json, convert: Callable[[Any], Any]) -> Json:
    """A call's input is an object on the wire, and text in a part and in a layout."""
    if isinstance(wire["content"], str):
        return wire
    blocks = [b | {"input": convert(b["input"])} if b["type"] == "tool_use" else b for b in wire["content"]]
    return wire | {"content": blocks}


def _read_block(block: Json) -> Iterator[Part]:
    kind, source = block["type"], block.get("source")
    if kind == "text":
        yield Part.of("text", block["text"])
    elif kind in ("thinking", "redacted_thinking"):
        yield Part.of("reasoning", block.get("thinking") or "")
    elif kind == "tool_use":
        yield Part.of("tool_call", block["input"], block["id"], block["name"])
    elif kind == "tool_result":
        inner = [part for each in _blocks(block.get("content")) for part in _read_block(each)]
        text = "\n".join(part.text for part in inner if part.kind == "text")
        yield Part.of("tool_result", text, block["tool_use_id"])
        yield from (part for part in inner if part.kind != "text")
    elif kind == "image" and source and source["type"] in ("url", "base64"):
        yield Part.of("image", source.get("url") or f"data:{source['media_type']};base64,{source['data']}")
    else:
        yield Part.of("other", "", name=kind)


def _write_block(part: Part) -> Json:
    if part.kind == "tool_call":
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": as_object(part.text)}
    if part.kind == "tool_result":
        return {"type": "tool_result", "tool_use_id": part.id, "content": part.text}
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    media, inline, data = part.text.partition(";base64,")
    source = {"type": "base64", "media_type": media.removeprefix("data:"), "data": data}
    return {"type": "image", "source": source if inline else {"type": "url", "url": part.text}}


def _chat_tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        raise untranslatable(f"a tool of type {tool['type']!r}")
    function = take(dict(tool), "name", "description", "strict", input_schema="parameters")
    return {"type": "function", "function": function}


def _own_tool(tool: Json) -> Json:
    if "function" not in tool:
        raise untranslatable(f"a tool of type {tool.get('type')!r}")
    schema = tool["function"].get("parameters") or {"type": "object", "properties": {}}
    strict = {"strict": True} if tool["function"].get("strict") else {}
    return take(dict(tool["function"]), "name", "description") | {"input_schema": schema} | strict


def _own_choice(choice: str | Json) -> Json:
    if isinstance(choice, str):
        return {"type": "any" if choice == "required" else choice}
    if "function" not in choice:
        raise untranslatable(f"a tool_choice of type {choice.get('type')!r}")
    return {"type": "tool", "name": choice["function"]["name"]}
