"""The tool calls whose results are not yet on the tape."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from misstep.records import Message, Part, ToolCall


class Pending:
    """Some servers number the calls of each reply from 0, so an id alone does not identify a call."""

    def __init__(self) -> None:
        self._calls: list[ToolCall] = []
        self._ids: Counter[str] = Counter()
        self._claimed = False
        """Whether the latest taped step is known to have answered a call."""
        self._in_workspace: list[tuple[Sequence[str], str]] = []

    def add(self, calls: Sequence[ToolCall]) -> None:
        self._calls += calls
        self._ids.update(call.id for call in calls)

    def taped(self, function: str, arguments: dict[str, Any]) -> None:
        """The decorator has this call, so its `tool` message is no further step.

        A framework may offer the function under another name, and fill in its defaults.
        """

        def fit(call: ToolCall) -> tuple[bool, bool]:
            asked = _parsed(call.arguments)
            given = bool(asked) and isinstance(asked, dict) and asked.items() <= arguments.items()
            return call.name == function, given

        self._claimed = False
        best = max(self._calls, key=fit, default=None)
        if best and any(fit(best)):
            self._calls.remove(best)
            self._claimed = True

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
            if not any(call.id == result.id for call in self._calls):
                continue
            call = self._take(result, _call_of(result, messages[: index + 1]), latest)
            if call and not self._is_a_step_already(call, result.text):
                found.append((call.name, result.text))
        if not self._calls:
            self._in_workspace.clear()
        return found[::-1]

    def _take(self, result: Part, made: ToolCall | None, latest: Sequence[ToolCall]) -> ToolCall | None:
        """Removes and returns the call that awaits this result. `made` is the call as the history has it."""
        # Some programs fill in defaults and tidy commands, so an id that was used once is enough.
        name = None
        if made and made in latest and self._ids[result.id] == 1:
            name = made.name
        for call in self._calls:
            if call.id == result.id and (call.name == name or _is(call, made)):
                self._calls.remove(call)
                return call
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


def _call_of(result: Part, messages: Sequence[Message]) -> ToolCall | None:
    """The call that a result answers, if the history shows it."""
    calls = (call for message in reversed(messages) for call in reversed(message.calls))
    return next((call for call in calls if call.id == result.id), None)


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
