"""Raises again the exception that a taped tool raised, from its name and its message."""

import ast
import builtins
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any


def rebuilt(name: str, message: str, function: Callable[..., Any]) -> Exception:
    """Of the original class, so that the user's `except` catches it. No constructor of theirs is run."""
    kind = _class_named(name, getattr(function, "__globals__", {}))
    # A KeyError shows the repr of its argument.
    for read in (str, ast.literal_eval):
        with suppress(Exception):
            error = kind.__new__(kind)
            error.args = (read(message),) if message else ()
            if kind.__name__ == name and str(error) == message:
                return error
    alike: type[Exception] = type(name, (kind,), {"__str__": lambda self: message})
    try:
        error = alike.__new__(alike)
    except TypeError:
        error = type(name, (Exception,), {})()
    error.args = (message,)
    return error


def _class_named(name: str, scope: dict[str, Any]) -> type[Exception]:
    near = scope.get(name) or getattr(builtins, name, None)
    if isinstance(near, type) and issubclass(near, Exception):
        return near
    loaded = (kind for kind in _subclasses(Exception) if kind.__module__ != __name__)
    return next((kind for kind in loaded if kind.__name__ == name), Exception)


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    for subclass in type.__subclasses__(kind):
        yield subclass
        yield from _subclasses(subclass)
