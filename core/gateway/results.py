"""A taped tool's arguments and results, to text and back."""

import builtins
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import orjson
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from misstep.errors import InputError
from misstep.records import Encoding

# A framework's own context holds ids and counters, and is no part of what the agent asked for.
_CONTEXT_NAMES = frozenset({"self", "ctx", "context", "config", "runtime", "cancellation_token"})


def arguments_json(function: Callable[..., Any], args: Any, kwargs: Any) -> str:
    values = {}
    for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
        if name not in _CONTEXT_NAMES or isinstance(value, str | int | float):
            values[name] = to_jsonable_python(value, fallback=lambda other: f"<{type(other).__name__}>")
    return orjson.dumps({"arguments": to_json(dict(sorted(values.items()))).decode()}).decode()


def encode(result: Any, function: Callable[..., Any]) -> tuple[str, Encoding]:
    if isinstance(result, Exception):
        return f"{type(result).__name__}: {result}", "raised"
    if isinstance(result, str):
        return result, "text"
    try:
        return to_json(result).decode(), "json"
    except PydanticSerializationError:
        raise InputError(
            f"The tool {function.__name__} returned a {type(result).__name__}, which cannot be taped. "
            "Return text, JSON-like values, a dataclass or a pydantic model."
        ) from None


def decode(text: str, encoding: Encoding, function: Callable[..., Any]) -> Any:
    """A result that a fault has broken comes back as the text that is left of it."""
    if encoding == "raised":
        name, _, message = text.partition(": ")
        known = getattr(builtins, name, None)
        base = known if isinstance(known, type) and issubclass(known, Exception) else Exception
        raise type(name, (base,), {"__init__": Exception.__init__, "__str__": lambda self: message})(message)
    if encoding == "json":
        for adapter in (_returns(function), TypeAdapter(Any)):
            with suppress(ValueError):
                return adapter.validate_json(text, strict=True)
    return text


@cache
def _returns(function: Callable[..., Any]) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(typing.get_type_hints(function).get("return", Any))
    except Exception:
        return TypeAdapter(Any)
