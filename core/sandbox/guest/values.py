"""Values cross between the tests and the solution as data. No code or class of the solution's comes along."""

import builtins
from collections import Counter, OrderedDict, deque, namedtuple
from collections.abc import Callable
from importlib import import_module
from typing import Any

_KEYS: type = type({}.keys())
_ITEMS: type = type({}.items())
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (Counter, OrderedDict, dict)}
_ISO = ("datetime.datetime", "datetime.date", "datetime.time")
_PRINTED = ("decimal.Decimal", "fractions.Fraction", "builtins.complex")


def encode(value: Any, refer: Callable[[Any], Any]) -> Any:
    """JSON for `value`. A subclass of a built-in type loses its methods; `refer` handles other objects."""
    kind = type(value)
    if value is None or kind in (bool, str, float):
        return value
    if issubclass(kind, int):
        number = int.__int__(value)
        return number if number.bit_length() < 64 else ["int", hex(number)]
    if issubclass(kind, float):
        return float.__float__(value)
    if issubclass(kind, str):
        return str.__str__(value)
    return _encode_collection(value, refer) or _encode_standard(value, refer) or refer(value)


def _encode_collection(value: Any, refer: Callable[[Any], Any]) -> list[Any] | None:
    kind = type(value)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return ["namedtuple", [value._fields, [encode(item, refer) for item in value]]]
    for name, base in _SEQUENCES.items():
        if issubclass(kind, base):
            return [name, [encode(item, refer) for item in value]]
    for name, base in _MAPPINGS.items():
        if issubclass(kind, base):
            return [name, [[encode(key, refer), encode(item, refer)] for key, item in value.items()]]
    return None


def _encode_standard(value: Any, refer: Callable[[Any], Any]) -> list[Any] | None:
    """For the standard library's other types."""
    kind = type(value)
    name = f"{kind.__module__}.{kind.__name__}"
    if kind in (bytes, bytearray):
        return [kind.__name__, value.hex()]
    if kind in (_KEYS, _ITEMS):
        return [kind.__name__, encode(list(value), refer)]
    if kind is range:
        return ["range", [value.start, value.stop, value.step]]
    if name == "datetime.timedelta":
        return [name, [value.days, value.seconds, value.microseconds]]
    if name in _ISO + _PRINTED:
        return [name, str(value)]
    if kind is type and vars(builtins).get(value.__name__, False) is value:
        return ["type", value.__name__]
    return None


def decode(data: Any, resolve: Callable[[str, Any], Any]) -> Any:
    if not isinstance(data, list):
        return data
    tag, body = data
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](decode(item, resolve) for item in body)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag]({decode(key, resolve): decode(item, resolve) for key, item in body})
    if tag in _ISO + _PRINTED:
        module, _, name = tag.partition(".")
        kind = getattr(import_module(module), name)
        return kind.fromisoformat(body) if tag in _ISO else kind(body)
    match tag:
        case "int":
            return int(body, 16)
        case "namedtuple":
            record: Callable[..., Any] = namedtuple
            return record("Record", body[0], rename=True)(*(decode(item, resolve) for item in body[1]))
        case "bytes" | "bytearray":
            return getattr(builtins, tag).fromhex(body)
        case "dict_keys":
            return dict.fromkeys(decode(body, resolve)).keys()
        case "dict_items":
            return dict(decode(body, resolve)).items()
        case "range":
            return range(*body)
        case "datetime.timedelta":
            return import_module("datetime").timedelta(*body)
        case "type" if isinstance(kind := getattr(builtins, body), type):
            return kind
    return resolve(tag, body)


def overwrite(original: Any, changed: Any) -> None:
    """Give the caller's argument the changes that the other side made to its copy."""
    if isinstance(original, list | bytearray):
        original[:] = changed
    elif isinstance(original, deque):
        original.clear()
        original.extend(changed)
    elif isinstance(original, dict | set):
        original.clear()
        original.update(changed)
