"""Keeps a provider's JSON as it came, without a second copy of the texts that a message's parts hold."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import orjson

from misstep.records.messages import Message, Provider

# A string that starts with this names a part, as in "\0text.0". A real one that does has it doubled.
_MARK = "\0"
_NEVER_A_TEXT = frozenset({"role", "type", "name", "status"})


def provider_of(protocol: str, wire: Any, message: Message) -> Provider:
    texts, ids = _values(message)
    names = [{value: name for name, value in reversed(each.items()) if value} for each in (texts, ids)]

    def hollow(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: hollow(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [hollow(item, key) for item in value]
        if not isinstance(value, str):
            return value
        name = names[key.endswith("id")].get(value)
        if name and key not in _NEVER_A_TEXT:
            return _MARK + name
        return _MARK + value if value.startswith(_MARK) else value

    return Provider(protocol, orjson.dumps(hollow(wire, "")).decode())


def as_it_came(message: Message) -> Any:
    """The provider's JSON, with the texts that the message holds now."""
    assert message.provider
    texts, ids = _values(message)

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: fill(item) for name, item in value.items()}
        if isinstance(value, list):
            return [fill(item) for item in value]
        if not (isinstance(value, str) and value.startswith(_MARK)):
            return value
        name = value[1:]
        if name.startswith(_MARK):
            return name
        return texts.get(name) or ids.get(name, "")

    return fill(orjson.loads(message.provider.layout))


def with_texts_changed(provider: Provider, change: Callable[[str], str]) -> Provider:
    """A reply's text that came in several blocks stands in its layout too."""

    def changed(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: changed(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [changed(item, key) for item in value]
        if key == "text" and isinstance(value, str) and not value.startswith(_MARK):
            return change(value)
        return value

    return Provider(provider.protocol, orjson.dumps(changed(orjson.loads(provider.layout), "")).decode())


def _values(message: Message) -> tuple[dict[str, str], dict[str, str]]:
    """Each part's text and id, by the name of its placeholder."""
    seen, texts, ids = Counter[str](), {}, {}
    for part in message.parts:
        name = f"{part.kind}.{seen[part.kind]}"
        seen[part.kind] += 1
        texts[name], ids[f"{name}.id"] = part.text, part.id
    return texts, ids
