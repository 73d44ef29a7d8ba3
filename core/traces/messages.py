"""Chat messages, in the spellings of the providers and of the frameworks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from misstep.records.messages import Action, ToolCall
from misstep.traces.records import BadRecord
from misstep.traces.transcript import Transcript
from misstep.traces.values import dig, first, has, objects, parsed, text_of

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "agent", "ai", "model", "gpt", "chatbot", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool-call", "tool_call", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "tool-response", "tool_response", "observation", "ipython"), "tool"),
}
_CONTENT = ("content", "parts", "refusal", "value", "text", "system_prompt")
_TEXT_KEYS = ("text", "content", "refusal", "value")
_TEXTS = ("text", "input_text", "output_text", "refusal", "summary_text", "reasoning_text")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool_result", "tool-result")
_MEDIA = (
    "image",
    "audio",
    "video",
    "file",
    "document",
    "blob",
    "uri",
    "data",
    "upload",
    "screenshot",
    "reference",
)
_IDS = ("tool_use_id", "toolUseId", "toolCallId", "tool_call_id", "call_id", "id")
# Gemini and Bedrock name a part's kind by its one key.
_KEYED = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_call"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "file"),
    **{name: name for name in ("image", "document", "video")},
}
_SILENT = ("cachePoint", "thoughtSignature", "thought_signature")


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str
    name: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    reasoning: str = ""

    @property
    def content(self) -> str:
        return Action(self.text, self.calls).content

    def followed_by(self, more: "Message") -> "Message":
        """One reply, from two of its pieces."""
        text, reasoning = (
            "\n".join(filter(None, pair))
            for pair in ((self.text, more.text), (self.reasoning, more.reasoning))
        )
        return replace(self, text=text, calls=self.calls + more.calls, reasoning=reasoning)


def is_message(value: Any) -> bool:
    if has(value, "role") or has(value, "from", "value") or has(value, "lc", "kwargs"):
        return not has(value, "messages")
    return text_of(dig(value, "type")) in ("human", "ai", "tool", "system") and (
        has(value, "content") or has(value.get("data"), "content")
    )


def content_of(content: Any) -> str:
    """The text of a string or a list of parts. A file leaves `[its type]`, and other data its JSON."""
    if (parts := _parts(content)) is None:
        return text_of(content)
    return "\n".join(_text(part) for part in parts if _kind(part) not in ("thought", "call", "result"))


def call_of(call: dict[str, Any]) -> ToolCall:
    body = call["function"] if isinstance(call.get("function"), dict) else call
    if not has(body, "name") and isinstance(inner := parsed(first(body, "value", "tool_call")), dict):
        body = inner
    if not (name := first(body, "name", "function", "function_name", "toolName")):
        raise BadRecord("a tool call has no name")
    arguments = text_of(first(body, "arguments", "input", "args", "parameters"))
    return ToolCall(text_of(first(call, *_IDS)), text_of(name), arguments)


def messages_of(raw: dict[str, Any]) -> list[Message]:
    """One message, unless its parts hold tools' results: each of those is a message too."""
    raw = _unwrapped(raw)
    written = text_of(first(raw, "role", "from", "type"))
    if (role := _ROLES.get(written.lower())) is None:
        raise BadRecord(
            f"a message has the role {written[:60] or None!r}; use system, user, assistant or tool"
        )
    content, calls = first(raw, *_CONTENT), _listed_calls(raw)
    if written in ("function_call", "tool_call") and not calls:
        made = parsed(content)
        content, calls = (
            None,
            tuple(map(call_of, objects(made if isinstance(made, list) else [made], written))),
        )
    if not (calls or raw.keys() & {*_CONTENT, "tool_calls"}) and role != "system":
        raise BadRecord(f"a message has no `content`, only {', '.join(sorted(raw)[:6])}")
    name = text_of(first(raw, "name", "function", "tool_name"))
    call_id = text_of(first(raw, "tool_call_id", "id") if role == "tool" else raw.get("tool_call_id"))
    reasoning = first(raw, "reasoning_content", "reasoning", "thinking") or raw.get("tool_plan")
    blank = Message(role, "", name, call_id=call_id)
    messages = list(_in_order(blank, content))
    own = [at for at, each in enumerate(messages) if each.role == role]
    # LangChain has each call both among the parts and in a list.
    made_ids = {call.id for each in messages for call in each.calls if call.id}
    rest = replace(blank, calls=tuple(call for call in calls if call.id not in made_ids))
    rest = replace(rest, reasoning=reasoning if isinstance(reasoning, str) else "")
    if own:
        messages[own[0]] = messages[own[0]].followed_by(rest)
    return messages if own or (messages and not rest.calls) else [rest, *messages]


def tell(transcript: Transcript, message: Message, agent: str = "assistant") -> None:
    match message.role:
        case "system":
            transcript.system(message.text)
        case "user":
            transcript.user(message.text, message.calls)
        case "assistant":
            transcript.reply(message.name or agent, message.text, message.calls, reasoning=message.reasoning)
        case _:
            transcript.result(message.text, message.name, message.call_id)


def tell_all(transcript: Transcript, *raws: dict[str, Any]) -> None:
    for raw in raws:
        for message in messages_of(raw):
            tell(transcript, message)


def _unwrapped(raw: dict[str, Any]) -> dict[str, Any]:
    """LangChain's two stored forms."""
    if has(raw, "lc", "kwargs"):
        return {"type": raw["id"][-1].removesuffix("Message")} | dict(raw["kwargs"])
    return {"type": raw.get("type")} | raw["data"] if has(raw.get("data"), "content") else raw


def _listed_calls(raw: dict[str, Any]) -> tuple[ToolCall, ...]:
    listed = first(raw, "tool_calls", "toolCalls") or dig(raw, "additional_kwargs", "tool_calls")
    calls = [*objects(parsed(listed) or [], "tool_calls"), *(raw.get("invalid_tool_calls") or ())]
    return tuple(map(call_of, [*calls, *([raw["function_call"]] if raw.get("function_call") else [])]))


def _in_order(blank: Message, content: Any) -> Iterator[Message]:
    """A server's own tools answer in the middle of a reply, which is then several steps."""
    if (parts := _parts(content)) is None:
        yield replace(blank, text=text_of(content))
        return
    own: list[dict[str, Any]] = []
    for part in parts:
        if _kind(part) != "result":
            own.append(part)
            continue
        if own and blank.role == "assistant":
            yield _joined(blank, own)
            own = []
        result = first(part, "response", "result", "content", "output")
        name, call_id = text_of(first(part, "name", "toolName")), text_of(first(part, *_IDS))
        yield Message("tool", content_of(result), name, call_id=call_id)
    if own and ((message := _joined(blank, own)) != blank or len(own) == len(parts)):
        yield message


def _joined(blank: Message, parts: list[dict[str, Any]]) -> Message:
    for part in parts if blank.role == "assistant" else ():
        if _kind(part) == "other":
            raise BadRecord(f"a reply has a part of the unknown type {text_of(part['type'])[:60]!r}")
    thoughts = (
        first(p, "thinking", "reasoning", "text", "content", "value", "summary")
        for p in parts
        if _kind(p) == "thought" and not p.get("redacted")
    )
    return replace(
        blank,
        text=content_of(parts),
        calls=tuple(call_of(part) for part in parts if _kind(part) == "call"),
        reasoning="\n".join(filter(None, map(content_of, thoughts))),
    )


def _parts(content: Any) -> list[dict[str, Any]] | None:
    """Each with a `type`. None for what is no list of parts."""
    if not isinstance(content, list):
        return None
    parts = [_typed(part) for part in content if not (isinstance(part, dict) and part.keys() <= {*_SILENT})]
    known = [part for part in parts if part]
    if known and len(known) < len(parts) and any(_kind(part) in ("call", "result") for part in known):
        raise BadRecord("a message has a part of no known form")
    return (
        known
        if len(known) == len(parts) and not (content and all(isinstance(p, str) for p in content))
        else None
    )


def _typed(part: Any) -> dict[str, Any] | None:
    if not isinstance(part, dict):
        return {"type": "text", "text": part} if isinstance(part, str) else None
    if part.get("type"):
        return part
    for key, kind in _KEYED.items():
        if isinstance(part.get(key), dict):
            return {**part[key], "type": kind}
    if code := first(part, "executableCode", "executable_code"):
        return {"type": "tool_call", "name": "code_execution", "arguments": code}
    if ran := first(part, "codeExecutionResult", "code_execution_result"):
        return {"type": "tool_result", "name": "code_execution", "content": ran.get("output")}
    if has(part, "reasoningContent"):
        return {"type": "reasoning", "text": dig(part, "reasoningContent", "reasoningText", "text")}
    if part.keys() == {"json"} or part.get("text") is not None:
        return {"type": "reasoning" if part.get("thought") else "text", "text": first(part, "text", "json")}
    return None


def _kind(part: dict[str, Any]) -> str:
    kind = text_of(part["type"])
    if kind in _TEXTS or kind in _THOUGHTS:
        return "text" if kind in _TEXTS else "thought"
    if kind.endswith(_CALLS) or kind.endswith(_RESULTS):
        return "call" if kind.endswith(_CALLS) else "result"
    return "media" if any(word in kind for word in _MEDIA) else "other"


def _text(part: dict[str, Any]) -> str:
    if (kind := _kind(part)) == "text":
        others = [key for key, value in part.items() if key != "type" and value and isinstance(value, str)]
        if others and part.keys().isdisjoint(_TEXT_KEYS):
            raise BadRecord(f"a text part has no `text`, only {', '.join(others)[:60]!r}")
        return text_of(first(part, *_TEXT_KEYS))
    shown = {key: value for key, value in part.items() if not key.startswith("encrypted")}
    return f"[{part['type']}]" if kind == "media" else text_of(shown)
