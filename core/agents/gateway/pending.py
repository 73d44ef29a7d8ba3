"""The tool calls whose results are not yet on the tape."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from misstep.records import Message, Part, ToolCall


@dataclass(eq=False)
class _Awaited:
    call: ToolCall
    history: int
    """A hash of the messages that the call was the reply to."""
    stand_ins: list["_Awaited"] = field(default_factory=list)
    """Equal calls of other agents, one of which a wrapped tool may have claimed in place of this one."""


class Pending:
    """Some servers number the calls of each reply from 0, so an id alone does not identify a call."""

    def __init__(self) -> None:
        self._calls: list[_Awaited] = []
        self._histories: set[int] = set()
        self._ids: Counter[str] = Counter()
        self._claimed = False
        """Whether the latest taped step is known to have answered a call."""
        self._in_workspace: list[tuple[Sequence[str], str]] = []

    def add(self, calls: Sequence[ToolCall], asked: Sequence[Message] = ()) -> None:
        if not calls:
            return
        history = hash(tuple(asked))
        self._histories.add(history)
        self._calls += [_Awaited(call, history) for call in calls]
        self._ids.update(call.id for call in calls)

    def taped(self, function: str, arguments: dict[str, Any]) -> None:
        """The decorator has this call, so its `tool` message is no further step.

        A framework may offer the function under another name, and fill in its defaults.
        """

        def fit(awaited: _Awaited) -> tuple[bool, bool]:
            asked = _parsed(awaited.call.arguments)
            given = bool(asked) and isinstance(asked, dict) and asked.items() <= arguments.items()
            return awaited.call.name == function, given

        self._claimed = False
        best = max(self._calls, key=fit, default=None)
        if best and any(fit(best)):
            self._calls.remove(best)
            self._claimed = True
            for other in self._calls:
                if other.history != best.history and fit(other) == fit(best):
                    other.stand_ins.append(best)

    def in_workspace(self, arguments: Sequence[str], output: str) -> None:
        """A step that the user's own tool may have made, under any name, and may send as its result."""
        if self._calls and not self._claimed:
            self._in_workspace.append((arguments, output))

    def answered_in(self, messages: Sequence[Message]) -> list[tuple[str, str]]:
        """Tools and their results. Each request repeats the history, so only an awaited result counts."""
        if not self._calls:
            self._in_workspace.clear()
            return []
        found = []
        latest = next((message.calls for message in reversed(messages) if message.calls), ())
        for index, result in _latest_results(messages):
            if not self._calls:
                break
            if not any(each.call.id == result.id for each in self._calls):
                continue
            taken = self._take(result, messages[: index + 1], latest)
            if taken and taken.stand_ins:
                self._calls.append(taken.stand_ins[-1])
            elif taken and not self._is_a_step_already(taken.call, result.text):
                found.append((taken.call.name, result.text))
        if not self._calls:
            self._in_workspace.clear()
        return found[::-1]

    def _take(self, result: Part, messages: Sequence[Message], latest: Sequence[ToolCall]) -> _Awaited | None:
        """Removes and returns the call that awaits this result, which ends `messages`."""
        at, made = _call_of(result, messages)
        # Some programs fill in defaults and tidy commands, so an id that was used once is enough.
        name = None
        if made and made in latest and self._ids[result.id] == 1:
            name = made.name
        candidates = self._calls
        history = hash(tuple(messages[:at]))
        if made and history in self._histories:
            # A parallel agent may await a call with the same id and the same arguments.
            candidates = [each for each in self._calls if each.history == history]
        for each in candidates:
            if each.call.id == result.id and (each.call.name == name or _is(each.call, made)):
                self._calls.remove(each)
                return each
        return None

    def _is_a_step_already(self, call: ToolCall, result: str) -> bool:
        """Whether one step in the workspace was given all of the call's texts, or gave its result."""
        texts = _texts_in(call)
        for step in self._in_workspace:
            arguments, output = step[0], step[1].strip()
            given = texts and all(any(text in each for each in arguments) for text in texts)
            if given or (output and output == result.strip()):
                self._in_workspace.remove(step)
                return True
        return False


def _latest_results(messages: Sequence[Message]) -> Iterator[tuple[int, Part]]:
    """Each tool result and the index of its message, from the last to the first."""
    for index in reversed(range(len(messages))):
        for part in reversed(messages[index].parts_of("tool_result")):
            yield index, part


def _call_of(result: Part, messages: Sequence[Message]) -> tuple[int, ToolCall | None]:
    """The call that a result answers, if the history shows it, and the index of its message."""
    for at in reversed(range(len(messages))):
        for call in reversed(messages[at].calls):
            if call.id == result.id:
                return at, call
    return 0, None


def _is(call: ToolCall, made: ToolCall | None) -> bool:
    """Frameworks write the arguments anew, and fix those that are not JSON."""
    if made is None:
        return True
    asked = _parsed(call.arguments)
    return call.name == made.name and (asked is None or asked == _parsed(made.arguments))


def _texts_in(call: ToolCall) -> list[str]:
    asked = _parsed(call.arguments)
    if not isinstance(asked, dict):
        return []
    return [value for value in asked.values() if value and isinstance(value, str)]


def _parsed(arguments: str) -> Any:
    try:
        return orjson.loads(arguments)
    except ValueError:
        return None
