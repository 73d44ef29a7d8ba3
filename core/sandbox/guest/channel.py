"""Calls between the tests' sandbox and the solution's. An object that is not plain data stays at home."""

import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

from .programs import describe
from .values import decode, encode, overwrite

Operations = Mapping[str, Callable[..., Any]]
_MAX_MESSAGE = 2**25
_PAIRED = ("eq", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "and_", "or_")
CALLS: Operations = {"call": operator.call, "iter": iter, "next": next}
EVERYTHING: Operations = {
    **CALLS,
    **{function.__name__: function for function in (getattr, setattr, len, hash, repr)},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "neg", "abs", *_PAIRED)},
    "bool": bool,
    "str": str,
    "instancecheck": lambda kind, value: isinstance(value, kind),
}


class Gone(BaseException):
    """The other side ended, or sent nonsense. `except Exception` in a test does not swallow it."""


class Remote:
    """Stands for an object on the other side."""

    __slots__ = ("_remote_channel", "_remote_number")

    def __init__(self, channel: "Channel", number: int) -> None:
        object.__setattr__(self, "_remote_channel", channel)
        object.__setattr__(self, "_remote_number", number)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Remote, /, *args: Any, **kwargs: Any) -> Any:
        # Never shown an expected value, an object cannot claim to equal it or to be near it.
        if name in _PAIRED and not isinstance(args[0], Remote):
            return NotImplemented
        return object.__getattribute__(self, "_remote_channel").ask(name, self, *args, **kwargs)

    return method


for _name in EVERYTHING:
    setattr(Remote, f"__{_name.rstrip('_')}__", _forward(_name))


class Channel:
    def __init__(self, pipes: list[int], operations: Operations, may_lend: Callable[[Any], None]) -> None:
        """`operations` is all that the other side may do here. `may_lend` raises to withhold an object."""
        self._in, self._out = open(pipes[0], "rb"), open(pipes[1], "wb")  # noqa: PTH123, SIM115
        self._operations, self._may_lend = operations, may_lend
        self._lent: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._borrowed: dict[int, Any] = {}
        self.gone = False
        self.calls = 0

    def ask(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        self.calls += operation == "call"
        self._send(["ask", operation, encode((args, kwargs), self._refer)])
        kind, value, changes = self.serve()
        if kind == "raised":
            error: Exception = value(changes)
            raise error
        for position, changed in changes.items():
            overwrite([*args, *kwargs.values()][position], changed)
        return value

    def serve(self) -> tuple[str, Any, Any]:
        """Answer the other side's requests until it sends a reply."""
        while True:
            try:
                kind, first, second = json.loads(self._in.readline(_MAX_MESSAGE))
                first, second = decode(first, self._resolve), decode(second, self._resolve)
                if kind == "raised" and not issubclass(first, Exception):
                    raise TypeError(first)
            except Exception:
                self.gone = True
                raise Gone from None
            if kind != "ask":
                return kind, first, second
            self._send(self._answer(first, *second))

    def _answer(self, operation: str, args: Any, kwargs: Any) -> list[Any]:
        try:
            # Otherwise a solution could have the tests call `type`, and so build a class on their side.
            if operation != "load" and id(args[0]) not in self._numbers:
                raise TypeError("that object was not lent")
            given = [*args, *kwargs.values()]
            before = [encode(value, self._refer) for value in given]
            result = self._operations[operation](*args, **kwargs)
            changes = {
                at: value for at, value in enumerate(given) if encode(value, self._refer) != before[at]
            }
            return ["returned", encode(result, self._refer), encode(changes, self._refer)]
        except Exception as error:
            message = describe(error) if isinstance(error, UnicodeError) else str(error)
            kind = ValueError if isinstance(error, UnicodeError) else type(error)
            return ["raised", encode(kind, self._refer), message]

    def _send(self, message: list[Any]) -> None:
        try:
            self._out.write(json.dumps(message).encode() + b"\n")
            self._out.flush()
        except OSError:
            self.gone = True
            raise Gone from None

    def _refer(self, value: Any) -> list[Any]:
        if type(value) is Remote:
            return ["yours", object.__getattribute__(value, "_remote_number")]
        self._may_lend(value)
        number = self._numbers.setdefault(id(value), len(self._numbers))
        self._lent[number] = value
        if isinstance(value, type) and issubclass(value, Exception):
            base = next(base for base in value.__bases__ if issubclass(base, Exception))
            return ["exception", [number, value.__name__, encode(base, self._refer)]]
        return ["mine", number]

    def _resolve(self, tag: str, body: Any) -> Any:
        if tag == "yours":
            return self._lent[body]
        if tag == "mine":
            return self._borrowed.setdefault(body, Remote(self, body))
        number, name, base = body
        base = decode(base, self._resolve)
        if not issubclass(base, Exception):
            raise TypeError(base)
        return self._borrowed.setdefault(number, type(name, (base,), {}))
