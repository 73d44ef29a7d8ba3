"""What the adapter of a wire protocol offers, and what the adapters share."""

import hashlib
import re
import string
import typing
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import orjson

from misstep.models.protocols.layout import provider_of
from misstep.records.errors import InputError
from misstep.records.messages import Action, Finish, Message, Options, Part, Request, ToolCall, ToolSchema

Json = dict[str, Any]
Read = Callable[[Any], Message]
Reader = Callable[[Read, Any], Message]
"""Calls a function that reads a message on its JSON, or gives what that call gave before."""
UNSIGNED = "unsigned"
"""Stands for the signature of reasoning that was translated. No server is sent such reasoning."""
# Some agents send their history as one message that grows. To keep each would take the square of the memory.
_LONGEST_KEPT = 8192


class Unusable(Exception):
    """A 200 whose body is no reply. Worth another attempt."""


class Protocol(typing.Protocol):
    """An adapter is a module with these names. Translation goes through the chat protocol's settings."""

    NAME: str
    PATH: str
    LIMIT: str
    """Its name for `max_tokens`."""
    STOP: str
    """Its name for `stop`."""

    def options_of(self, body: Json) -> Options: ...

    def read_request(self, body: Json, reader: Reader = ...) -> Request: ...

    def write_request(self, request: Request) -> Json:
        """The values in it are shared with other requests, and must not be changed in place."""

    def read_usage(self, usage: Json) -> Finish: ...

    def read_reply(self, reply: Json, counted: Finish) -> Action:
        """Raises Unusable for what is no reply, and RunError for one that the server withheld."""

    def edit(self, original: Action, text: str, calls: tuple[ToolCall, ...]) -> Action:
        """The original is a reply of this protocol. Its provider's own fields are kept."""

    def own_fields(self, message: Message) -> int:
        """How many signatures and pieces of reasoning a message of this protocol holds."""

    def as_sent(self, body: Json) -> Json:
        """A written request as a server will take it. For one, no call in it has malformed arguments.

        It may change the body's own keys, but none of its values in place.
        """

    def take_schema(self, fields: Json) -> Json | None:
        """Removes and returns the JSON schema that the reply must fit."""

    def to_chat(self, fields: Json) -> Json: ...

    def from_chat(self, fields: Json) -> Json: ...


def make_options(protocol: str, fields: Json, tools: Iterable[ToolSchema]) -> Options:
    temperature = fields.get("temperature")
    if not isinstance(temperature, int | float):
        temperature = None
    return Options(protocol, orjson.dumps(fields).decode(), tuple(tools), temperature)


class Written(Json):
    """A message's object, which stands in every later request of its agent, and in those of the replays."""

    __slots__ = ("json",)

    def __init__(self, wire: Json) -> None:
        super().__init__(wire)
        self.json = orjson.Fragment(trimmed(orjson.dumps(wire)))


def trimmed(json: bytes) -> bytes:
    """A copy to keep. What orjson returns holds on to as much as ten times its length."""
    return bytes(memoryview(json))


def written_once(message: Message, protocol: str, write: Callable[[Message], Any]) -> Any:
    """What `write` gives for the message: an object, or a list of them."""
    written = message.written
    if protocol in written:
        return written[protocol]
    wire = write(message)
    if sum([len(piece) for part in message.parts for piece in part.pieces]) > _LONGEST_KEPT:
        return wire
    if isinstance(wire, dict):
        written[protocol] = Written(wire)
    else:
        written[protocol] = [*map(Written, wire)]
    return written[protocol]


def json_of(body: Json) -> bytes:
    """Copies the JSON of each `Written` in it."""
    return orjson.dumps(body, default=attrgetter("json"), option=orjson.OPT_PASSTHROUGH_SUBCLASS)


def reply_with(protocol: str, wire: Any, message: Message) -> Action:
    """An action holds one text and one reasoning. Where the reply has several, its layout keeps them."""
    action = Action.of(replace(message, provider=None))
    return replace(action, provider=provider_of(protocol, wire, action.message))


def came_in(message: Message, protocol: str) -> bool:
    """Whether the message came in this protocol. Raises InputError if not, and it cannot be translated."""
    if message.provider and message.provider.protocol == protocol:
        return True
    others = message.parts_of("other")
    if others:
        raise untranslatable(f"content of type {others[0].name!r}")
    return False


def joined_text(message: Message) -> str:
    """A reply's blocks are pieces of one text. Those of a prompt are paragraphs."""
    gap = "" if message.role == "assistant" else "\n\n"
    return gap.join([part.text for part in message.parts if part.kind == "text"])


def result_parts(call_id: str, content: Iterable[Part]) -> list[Part]:
    """A tool's result, which holds the content's texts, and then the content's other parts."""
    parts = list(content)
    text = "\n".join(part.text for part in parts if part.kind == "text")
    return [Part.of("tool_result", text, call_id), *(part for part in parts if part.kind != "text")]


def id_like(example: str, salt: object) -> str:
    """Another id with the example's prefix, length and alphabet."""
    head, mark, tail = example.rpartition("_")
    letters = "0123456789abcdef" if re.fullmatch("[0-9a-f]*", tail) else string.ascii_letters + string.digits
    drawn = hashlib.shake_128(f"{example} {salt}".encode()).digest(max(len(tail), 8))
    return head + mark + "".join(letters[byte % len(letters)] for byte in drawn)


def untranslatable(what: str) -> InputError:
    return InputError(
        f"Your system's request holds {what}, which cannot be translated to its model's protocol. "
        "Leave it out, or give the model the `protocol` that your system speaks."
    )


def refuse_other_fields(fields: Json, hints: Collection[str] = ()) -> None:
    """`hints` have no effect on a reply. Nor has a field that is empty, false or 0."""
    for name, value in fields.items():
        if value and name not in hints:
            raise untranslatable(f"the field {name!r}")


def take(fields: Json, *same: str, **renamed: str) -> Json:
    """Removes these fields, and returns those that are set. A keyword gives a field's new name."""
    names = {name: name for name in same} | renamed
    found = {new: fields.pop(old, None) for old, new in names.items()}
    return {name: value for name, value in found.items() if value is not None}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def as_object(arguments: str) -> Json:
    """Arguments that are no JSON object are wrapped in one, because servers refuse them in a history."""
    try:
        value = orjson.loads(arguments or "{}")
    except ValueError:
        value = None
    if isinstance(value, dict):
        return value
    return {"invalid_json": arguments}


def well_formed(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return arguments
    value = as_object(arguments)
    if not arguments or value.get("invalid_json") is arguments:
        return as_text(value)
    return arguments


def count_of(usage: Json, *path: str) -> int:
    value: Any = usage
    for key in path:
        value = (value or {}).get(key)
    return int(value or 0)
