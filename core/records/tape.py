"""A tape holds each message and each text once, in memory and as a stored row."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import Any, TypedDict

import orjson

from misstep.records.messages import (
    Action,
    Finish,
    Message,
    MessageRole,
    Options,
    Part,
    PartKind,
    Provider,
    Request,
    ToolCall,
    ToolSchema,
)
from misstep.records.runs import Encoding, Entry, Kind, Role

Row = dict[str, Any]
Tape = tuple[Entry, ...]

# A piece ends with a line or, in a very long line, at white space, so no key or path lies across two.
# Where a text only grows at its end, its earlier pieces stay the same.
# Each request lists its pieces, so smaller ones would make the tape of a long run grow faster.
_SHORTEST_PIECE = 2048
_PIECE = re.compile(rf".{{1,{_SHORTEST_PIECE}}}[^\n]{{0,2048}}\S*\n?", re.S)
_FINISH_FIELDS = tuple(each.name for each in fields(Finish))
_finish_values = attrgetter(*_FINISH_FIELDS)


class RequestRow(TypedDict):
    options: int
    kept: int
    added: list[int]


class EntryRow(TypedDict):
    agent: str
    kind: Kind
    action: Action
    request: RequestRow | None
    model: str | None
    seed: int | None
    began: int
    ended: int
    edited: bool
    encoding: Encoding
    role: Role
    snapshot: str | None
    opening_snapshot: str | None
    diff: str | None


class PartRow(TypedDict):
    kind: PartKind
    id: str
    name: str
    pieces: list[int]


class MessageRow(TypedDict):
    role: MessageRole
    parts: list[PartRow]
    provider: Provider | None


class OptionsRow(TypedDict):
    protocol: str
    fields: str
    tools: str
    temperature: float | None


class PackedTape(TypedDict):
    """The columns that `pack_tape` fills."""

    tape: list[EntryRow]
    messages: list[MessageRow]
    texts: list[str]
    options: list[OptionsRow]


_COPIED = [each.name for each in fields(Entry) if each.name not in ("action", "request")]
_copied_values = attrgetter(*_COPIED)
_stored_values = itemgetter(*_COPIED)


class MessagePool:
    """Gives the requests of one run the same object for the same message, and for the same text.

    Some agents send their whole history as one message that grows. Its pieces are shared too.
    """

    def __init__(self) -> None:
        self._messages: dict[str, Message] = {}
        self._options: dict[Options, Options] = {}
        self._texts: dict[str, str] = {}

    def add(self, action: Action) -> None:
        """A message that repeats this action will share its texts."""
        for text in _texts_of(action):
            self._texts.setdefault(text, text)

    def shared(self, request: Request, like: Request | None = None) -> Request:
        """`like` is a request from another run's tape. If it is the same, that run's messages are shared."""
        if like is not None and like == request:
            for message in like.messages:
                if message.digest not in self._messages:
                    self._messages[message.digest] = message
                    self._texts.update((piece, piece) for part in message.parts for piece in part.pieces)
            return like
        options = self._options.setdefault(request.options, request.options)
        return Request(tuple(map(self._message, request.messages)), options)

    def _message(self, message: Message) -> Message:
        known = self._messages.get(message.digest)
        if known is None:
            parts = tuple([self._part(part) for part in message.parts])
            known = message if parts == message.parts else message.in_pieces(parts)
            self._messages[message.digest] = known
        return known

    def _part(self, part: Part) -> Part:
        text = part.text
        found = [text] if text in self._texts or 0 < len(text) <= _SHORTEST_PIECE else _PIECE.findall(text)
        pieces = tuple([self._texts.setdefault(piece, piece) for piece in found])
        if pieces == part.pieces:
            return part
        return Part(part.kind, pieces, part.id, part.name)


class FinishedTape(tuple[Entry, ...]):
    """A tape that is packed only once, however often it is stored or sent to another process."""

    @cached_property
    def packed(self) -> Row:
        return _Packer(self, None).columns()

    def __reduce__(self) -> tuple[Any, ...]:
        return unpack_tape, (self.packed,)


def pack_tape(tape: Tape, clean: Callable[[str], str] | None = None) -> Row:
    """The columns `tape`, `messages`, `texts` and `options`. docs/release.md describes them.

    `clean` is given each text that lies in several pieces, whole. The columns must not be changed in place.
    """
    if isinstance(tape, FinishedTape) and not clean:
        return dict(tape.packed)
    return _Packer(tape, clean).columns()


class _Packer:
    def __init__(self, tape: Tape, clean: Callable[[str], str] | None) -> None:
        self._messages: list[Row] = []
        self._texts: list[str] = []
        self._options: dict[Options, int] = {}
        self._tape, self._clean = tape, clean
        taped = [text for entry in tape for text in _texts_of(entry.action)]
        self._text_numbers = dict(zip(reversed(taped), range(-len(taped), 0), strict=True))
        self._message_numbers: dict[object, int] = {}
        self._previous: dict[str, tuple[Message, ...]] = {}

    def columns(self) -> Row:
        entries = [*map(self._entry_row, self._tape)]
        options = [*map(_options_row, self._options)]
        return {"tape": entries, "messages": self._messages, "texts": self._texts, "options": options}

    def _entry_row(self, entry: Entry) -> Row:
        row = dict(zip(_COPIED, _copied_values(entry), strict=True))
        row["action"] = action_row(entry.action)
        row["request"] = entry.request and self._request_row(entry.agent, entry.request)
        return row

    def _request_row(self, agent: str, request: Request) -> Row:
        kept = 0
        for own, earlier in zip(request.messages, self._previous.get(agent, ()), strict=False):
            if own is not earlier and _content(own) != _content(earlier):
                break
            kept += 1
        self._previous[agent] = request.messages
        at = self._options.setdefault(request.options, len(self._options))
        return {"options": at, "kept": kept, "added": [*map(self._message_number, request.messages[kept:])]}

    def _message_number(self, message: Message) -> int:
        number = self._message_numbers.setdefault(_content(message), len(self._messages))
        if number == len(self._messages):
            parts, provider = [*map(self._part_row, message.parts)], _provider_row(message.provider)
            self._messages.append({"role": message.role, "parts": parts, "provider": provider})
        return number

    def _part_row(self, part: Part) -> Row:
        pieces: Iterable[str] = part.pieces
        if self._clean and len(part.pieces) > 1:
            pieces = _PIECE.findall(self._clean(part.text))
        numbers = [*map(self._text_number, pieces)]
        return {"kind": part.kind, "id": part.id, "name": part.name, "pieces": numbers}

    def _text_number(self, piece: str) -> int:
        number = self._text_numbers.setdefault(piece, len(self._texts))
        if number == len(self._texts):
            self._texts.append(piece)
        return number


def _content(message: Message) -> object:
    """What its digest is made from. To compare that costs less than to hash it."""
    return message.role, message.provider, *[(p.kind, p.id, p.name, p.text) for p in message.parts]


def unpack_tape(row: Mapping[str, Any]) -> Tape:
    actions = [action_of(entry["action"]) for entry in row["tape"]]
    # Negative numbers count from the end of this list.
    texts = [*row["texts"], *reversed([text for action in actions for text in _texts_of(action)])]
    options = [*map(_options_of, row["options"])]
    messages = [_message_of(message, texts) for message in row["messages"]]
    previous: dict[str, tuple[Message, ...]] = {}
    tape = []
    for entry, action in zip(row["tape"], actions, strict=True):
        request = None
        if asked := entry["request"]:
            kept = previous.get(entry["agent"], ())[: asked["kept"]]
            previous[entry["agent"]] = own = (*kept, *[messages[n] for n in asked["added"]])
            request = Request(own, options[asked["options"]])
        agent, kind, *rest = _stored_values(entry)
        tape.append(Entry(agent, kind, action, request, *rest))
    finished = FinishedTape(tape)
    finished.packed = {name: row[name] for name in PackedTape.__annotations__}
    return finished


def _message_of(row: Row, texts: list[str]) -> Message:
    parts = [
        Part(part["kind"], tuple([texts[n] for n in part["pieces"]]), part["id"], part["name"])
        for part in row["parts"]
    ]
    return Message(row["role"], tuple(parts), _provider_of(row["provider"]))


def action_row(action: Action) -> Row:
    return {
        "text": action.text,
        "calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in action.calls],
        "reasoning": action.reasoning,
        "provider": _provider_row(action.provider),
        "finish": action.finish and dict(zip(_FINISH_FIELDS, _finish_values(action.finish), strict=True)),
    }


def action_of(row: Mapping[str, Any]) -> Action:
    calls = tuple([ToolCall(**call) for call in row["calls"]])
    finish = Finish(**row["finish"]) if row["finish"] else None
    return Action(row["text"], calls, row["reasoning"], _provider_of(row["provider"]), finish)


def _texts_of(action: Action) -> tuple[str, ...]:
    return action.text, action.reasoning, *[call.arguments for call in action.calls]


def _provider_row(provider: Provider | None) -> Row | None:
    if provider is None:
        return None
    return {"protocol": provider.protocol, "layout": provider.layout}


def _provider_of(row: Row | None) -> Provider | None:
    return Provider(**row) if row else None


def _options_row(options: Options) -> Row:
    tools = orjson.dumps(options.tools).decode()
    return {
        "protocol": options.protocol,
        "fields": options.fields,
        "tools": tools,
        "temperature": options.temperature,
    }


def _options_of(row: Row) -> Options:
    tools = tuple(ToolSchema(**tool) for tool in orjson.loads(row["tools"]))
    return Options(row["protocol"], row["fields"], tools, row["temperature"])
