"""Reads from a tree of spans which instance of an agent gave a reply, and which tool call started it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from misstep.records.messages import Message
from misstep.traces.spans import Span, ancestry
from misstep.traces.transcript import Transcript
from misstep.traces.turns import call_id_of, name_of


@dataclass(frozen=True, slots=True)
class _Reply:
    turn: int
    span: Span
    message: Message


class Instances:
    """An instance is the outermost span of one agent, up to a tool's span or another agent's."""

    def __init__(
        self, by_id: dict[str, Span], agent_of: Callable[[Span], str], tools: dict[str, Message]
    ) -> None:
        """`tools` has the result of each tool's span."""
        self._by_id, self._agent_of, self._tools = by_id, agent_of, tools
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._callers: dict[str | None, list[_Reply]] = defaultdict(list)
        """The replies that called tools, by the id of their instance's span."""

    def place(self, span: Span, reply: Message, transcript: Transcript) -> None:
        """For the reply that the transcript has just been told."""
        own, tool = self._around(span)
        if own:
            numbers = self._numbers[self._agent_of(own)]
            started_by = self._caller_of(tool) if tool else None
            transcript.place_last(numbers.setdefault(own.id, len(numbers)), started_by)
        if reply.calls:
            self._callers[own.id if own else None].append(_Reply(transcript.last, span, reply))

    def _around(self, span: Span) -> tuple[Span | None, Span | None]:
        """The span of its instance, and of the tool that ran that instance."""
        own, name = None, self._agent_of(span)
        for outer in list(ancestry(span, self._by_id))[1:]:
            if outer.id in self._tools:
                return own, outer
            named = self._agent_of(outer)
            if named and name and named != name:
                break
            if named:
                own, name = outer, named
        return own, None

    def _caller_of(self, tool: Span) -> int | None:
        """The last reply of the tool's own agent before the tool began, if it made that call."""
        parent, _ = self._around(tool)
        call_id, name = call_id_of(self._tools[tool.id]), name_of(self._tools[tool.id])
        callers = self._callers[parent.id if parent else None]
        earlier = [each for each in callers if each.span.start <= tool.start]
        if parent:
            earlier = earlier[-1:]
        found = [each.turn for each in earlier if _makes_call(each.message, call_id, name)]
        return found[0] if len(found) == 1 else None


def _makes_call(reply: Message, call_id: str, name: str) -> bool:
    return any(call.id == call_id if call.id and call_id else call.name == name for call in reply.calls)
