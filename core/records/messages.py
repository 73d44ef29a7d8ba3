"""What agents and models say to each other, whatever the wire protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import orjson

from misstep.records.ids import digest
from misstep.records.pickling import ByFields

MessageRole = Literal["system", "user", "assistant", "tool"]
PartKind = Literal["text", "image", "reasoning", "tool_call", "tool_result", "other"]
StopReason = Literal["end", "length", "stop_sequence", "pause"]


@dataclass(frozen=True, slots=True)
class ToolCall(ByFields):
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, so it may not parse."""


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """A tool as a model is told of it."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Part(ByFields):
    """One part of a message. Its text is an image's URL, a call's arguments, or the JSON of an `other`."""

    kind: PartKind
    pieces: tuple[str, ...]
    """The text, in pieces that the messages of one run share."""
    id: str = ""
    """Of a tool call, and of the call that a result answers."""
    name: str = ""
    """Of the tool that is called or answers, of a text's speaker, or the provider's type of an `other`."""

    @classmethod
    def of(cls, kind: PartKind, text: str, id: str = "", name: str = "") -> Self:
        return cls(kind, (text,), id, name)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True, slots=True)
class Provider(ByFields):
    """A message's own fields and form in the protocol that it came in. Only that adapter reads them."""

    protocol: str
    layout: str
    """The provider's JSON as it came, with a placeholder for each text that a part holds."""


@dataclass(frozen=True, eq=False)
class Message:
    role: MessageRole
    parts: tuple[Part, ...]
    provider: Provider | None = None
    """None if the parts alone give the message back as it came."""

    @classmethod
    def of(cls, role: MessageRole, text: str) -> Self:
        return cls(role, (Part.of("text", text),))

    @classmethod
    def result(cls, call_id: str, text: str) -> Self:
        return cls("tool", (Part.of("tool_result", text, call_id),))

    @cached_property
    def digest(self) -> str:
        return digest(self.role, [(p.kind, p.id, p.name, p.text) for p in self.parts], self.provider)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "written"}

    def in_pieces(self, parts: tuple[Part, ...]) -> Self:
        """The same message, from parts whose texts are cut into other pieces. It keeps the digest."""
        message = type(self)(self.role, parts, self.provider)
        vars(message)["digest"] = self.digest
        return message

    @cached_property
    def written(self) -> dict[str, Any]:
        """By protocol: the message in that protocol's form, once a request has needed it."""
        return {}

    def parts_of(self, *kinds: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if part.kind in ("text", "tool_result")])

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.parts if part.kind == "reasoning"])

    @cached_property
    def thinks(self) -> bool:
        return any(part.kind == "reasoning" for part in self.parts) or "</think>" in self.text

    @cached_property
    def words(self) -> int:
        """Outside its reasoning, and at most one for four characters."""
        text = self.text.rpartition("</think>")[2]
        return min(len(text.split()), len(text) // 4)

    @cached_property
    def characters(self) -> int:
        """Of its calls' arguments, and of its text outside its reasoning."""
        return len(self.text.rpartition("</think>")[2]) + sum(len(call.arguments) for call in self.calls)

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple([ToolCall(p.id, p.name, p.text) for p in self.parts if p.kind == "tool_call"])


@dataclass(frozen=True)
class Options:
    """All of a request but its messages."""

    protocol: str
    fields: str
    """The protocol's JSON for the sampling settings, the tools and the rest. Only that adapter reads it."""
    tools: tuple[ToolSchema, ...] = field(default=(), compare=False)
    temperature: float | None = field(default=None, compare=False)
    default_limit: bool = field(default=False, compare=False, kw_only=True)
    """Whether the token limit is Misstep's default, which neither the recipe nor the agent chose."""
    limit_set_by: str = field(default="", compare=False)
    """Where the user set this request's token limit, if it is to be sent as it is. It is not stored."""

    @cached_property
    def digest(self) -> str:
        return digest(self.protocol, self.fields)

    @cached_property
    def parsed(self) -> Mapping[str, Any]:
        """`fields`, parsed once for all who only read them."""
        return self.body

    @property
    def body(self) -> dict[str, Any]:
        """A new copy of `fields`, parsed."""
        return dict(orjson.loads(self.fields))


_NO_OPTIONS = Options("", "{}")


@dataclass(frozen=True, eq=False)
class Request:
    """What asked for a step: a conversation for a model, or the arguments for a tool."""

    messages: tuple[Message, ...]
    options: Options = _NO_OPTIONS

    @classmethod
    def for_tool(cls, arguments: str) -> Self:
        return cls((Message("assistant", (Part.of("tool_call", arguments),)),))

    @cached_property
    def digest(self) -> str:
        return digest(self.options.digest, [message.digest for message in self.messages])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


@dataclass(frozen=True, slots=True)
class Finish(ByFields):
    """Why a reply ended, and the tokens that it took. Agents act on both, so a replay reports them again."""

    reason: StopReason = "end"
    stop_sequence: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """Among the prompt's."""
    reasoning_tokens: int = 0
    """Among the completion's."""
    estimated: bool = False
    """Whether the server reported no tokens, so that they were estimated from the text."""


@dataclass(frozen=True, slots=True)
class Action(ByFields):
    """What happened at one step: a model's reply or a tool's result."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    """What the server gave apart from the text. Reasoning in think tags stays in the text."""
    provider: Provider | None = None
    finish: Finish | None = field(default=None, compare=False)
    """None for a tool's result, and for a reply that was stored without it."""

    @classmethod
    def of(cls, message: Message, finish: Finish | None = None) -> Self:
        return cls(message.text, message.calls, message.reasoning, message.provider, finish)

    @property
    def cut(self) -> bool:
        """Whether the reply ended at its token limit."""
        return self.finish is not None and self.finish.reason == "length"

    @property
    def message(self) -> Message:
        """The reply as a later request repeats it."""
        parts = []
        if self.reasoning:
            parts.append(Part.of("reasoning", self.reasoning))
        if self.text:
            parts.append(Part.of("text", self.text))
        parts += [Part.of("tool_call", call.arguments, call.id, call.name) for call in self.calls]
        return Message("assistant", tuple(parts), self.provider)

    @property
    def content(self) -> str:
        """The text, then a line for each native tool call. Call ids are left out."""
        if not self.calls:
            return self.text
        lines = [f"{call.name}({call.arguments})" for call in self.calls]
        return "\n".join([self.text, *lines] if self.text else lines)

    def changed(self, change: Callable[[str], str]) -> Self:
        """With `change` applied to the text and to each call's arguments. Reasoning may be signed."""
        calls = tuple(replace(call, arguments=change(call.arguments)) for call in self.calls)
        return replace(self, text=change(self.text), calls=calls)
