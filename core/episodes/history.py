"""Gives a model back the fields that it put on its own replies, such as signatures and reasoning."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from misstep.models.protocols import PROTOCOLS
from misstep.models.protocols.base import as_object
from misstep.models.replies import without_thinking
from misstep.records import Action, Entry, Message, Request


def with_own_fields(
    request: Request, earlier: Iterable[Entry], model: str, agent: str | None = None
) -> Request:
    """Frameworks drop those fields, and so does a translation. Some servers refuse a call without them.

    `earlier` has the run's steps so far. A message that the agent changed or kept whole stays as it is.
    """
    name = request.options.protocol
    replies: dict[object, list[Entry]] = defaultdict(list)
    for entry in earlier:
        if entry.model == model and entry.action.provider and entry.action.provider.protocol == name:
            replies[_key(entry.action)].append(entry)
    if not replies:
        return request
    messages, own_fields = list(request.messages), PROTOCOLS[name].own_fields
    # From the end, because an agent that shortens its history drops the oldest replies.
    for index, message in reversed(list(enumerate(messages))):
        same_protocol = message.provider is None or message.provider.protocol == name
        # Reasoning that is sent back without a call must be whole too.
        if not (message.calls or (same_protocol and message.parts_of("reasoning"))):
            continue
        source = _take_source(replies[_key(message)], request.messages, index, agent)
        if source and not _is_whole(message, source.action):
            reply = source.action.message
            if not same_protocol or own_fields(message) < own_fields(reply):
                messages[index] = reply
    return Request(tuple(messages), request.options)


def with_unused_ids(action: Action, request: Request) -> Action:
    """Some chat servers number each reply's calls from 0. Clients of other protocols merge such calls."""
    used = {part.id for message in request.messages for part in message.parts_of("tool_call")}
    calls = []
    for call in action.calls:
        own, count = call.id, len(used)
        while own in used:
            own, count = f"{call.id}_{count}", count + 1
        used.add(own)
        calls.append(replace(call, id=own))
    return replace(action, calls=tuple(calls))


def _key(message: Message | Action) -> object:
    """Frameworks may leave out the thinking."""
    return tuple((call.id, call.name) for call in message.calls), without_thinking(message.text).strip()


def _is_whole(message: Message, reply: Action) -> bool:
    return message.provider == reply.provider and message.reasoning == reply.reasoning


def _take_source(
    replies: list[Entry], messages: Sequence[Message], index: int, agent: str | None
) -> Entry | None:
    """Removes and returns the step that a message repeats. Several can have the same ids and calls."""
    message = messages[index]

    def fit(at: int) -> tuple[bool, bool, bool, int]:
        entry = replies[at]
        # A reply to a request that held this message and its result was thrown away, or comes later.
        held = entry.request is not None and entry.request.messages[: index + 2] == messages[: index + 2]
        return entry.action.reasoning == message.reasoning, entry.agent == agent, not held, at

    found = [at for at, entry in enumerate(replies) if _repeats(message, entry.action)]
    if not found:
        return None
    return replies.pop(found[0] if len(found) == 1 else max(found, key=fit))


def _repeats(message: Message, reply: Action) -> bool:
    """Frameworks write the arguments anew, and add those that were left out as false or empty."""
    for repeated, made in zip(message.calls, reply.calls, strict=True):
        if repeated.arguments != made.arguments:
            now, asked = as_object(repeated.arguments), as_object(made.arguments)
            if {name: value for name, value in now.items() if value or name in asked} != asked:
                return False
    return True
