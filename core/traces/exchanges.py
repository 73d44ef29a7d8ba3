"""From spans to turns. Each model span repeats the history, and one call may have several spans."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from misstep.traces.messages import Message, tell
from misstep.traces.records import BadRecord, TraceOutcome
from misstep.traces.spans import Span
from misstep.traces.transcript import Transcript
from misstep.traces.values import parsed, text_of


@dataclass(frozen=True, slots=True)
class Exchange:
    """What a model was sent and what it replied, or a tool's result as the only output."""

    span: Span
    inputs: Sequence[Message]
    outputs: Sequence[Message]
    arguments: str = ""
    """Those that a tool was run with."""
    asks_model: bool = False
    unfinished: bool = False
    """Whether the server cut, filtered or paused the reply."""

    @property
    def by_model(self) -> bool:
        return any(message.role == "assistant" for message in self.outputs)


def transcribe(
    spans: Sequence[Span], exchanges: Sequence[Exchange], agent_of: Callable[[Span], str], question: str = ""
) -> Transcript:
    by_id, agents = {span.id: span for span in spans}, [span for span in spans if agent_of(span)]

    def speaker(span: Span) -> str:
        """A span whose parent was not exported is of the agent that was running then."""
        lineage = list(_lineage(span, by_id))
        around = (each for each in agents if lineage[-1].parent and each.holds(span))
        return next(filter(None, map(agent_of, lineage)), "") or next(map(agent_of, around), "")

    _require_replies(exchanges)
    transcript, history = Transcript(question), _History()
    for exchange in _with_arguments(_once_each(_unnested(exchanges, by_id), speaker)):
        for message in [*history.news(exchange.inputs, transcript), *exchange.outputs]:
            tell(transcript, message, speaker(exchange.span) or "assistant")
            history.note(message)
    return transcript


def ending_of(spans: Sequence[Span], exchanges: Sequence[Exchange]) -> TraceOutcome:
    """An error if the outermost span or the last model call broke. A tool's error is only its result."""
    calls = [each for each in exchanges if each.asks_model or each.by_model]
    steps = {each.span.id for each in exchanges if each.asks_model or each.outputs}
    if any(span.error for span in spans if not span.parent and span.id not in steps):
        return "error"
    last = max(calls, key=lambda each: each.span.start, default=None)
    around_last = [each for each in calls if last and each.span.holds(last.span)]
    return "error" if any(each.span.error or each.unfinished for each in around_last) else "unknown"


def _require_replies(exchanges: Sequence[Exchange]) -> None:
    """A call that failed has no reply, and one that a second library wraps needs it only once."""
    replies = [each.span for each in exchanges if each.by_model]
    for span in (each.span for each in exchanges if each.asks_model and not each.outputs):
        if replies and not span.error and not any(span.holds(each) or each.holds(span) for each in replies):
            raise BadRecord(
                f"the model call {span.name!r} (span {span.id}) has no reply, so a step is missing"
            )


def _unnested(exchanges: Sequence[Exchange], by_id: dict[str, Span]) -> list[Exchange]:
    """A model span around one other is the same call. One around several sums them up."""
    replies = {each.span.id: each for each in exchanges if each.by_model}
    around = {
        name: [s.id for s in _lineage(each.span, by_id) if s.id in replies][1:]
        for name, each in replies.items()
    }
    innermost, inside = (
        replies.keys() - {name for names in around.values() for name in names},
        defaultdict(list),
    )
    for name in innermost:
        for outer in around[name]:
            inside[outer].append(name)
    kept = {
        [name, *(outer for outer in around[name] if len(inside[outer]) == 1)][-1]: name for name in innermost
    }
    ends = {outer: replies[inner].span.end for outer, inner in kept.items()}
    # A framework's span may go on while the reply's tools run.
    for tool in (each.span for each in exchanges if each.outputs and not each.by_model):
        for name in (span.id for span in _lineage(tool, by_id) if span.id in ends):
            ends[name] = min(ends[name], tool.start - 1)
    left = [
        replace(replies[kept[each.span.id]], span=each.span) if each.by_model and not each.inputs else each
        for each in exchanges
        if not each.by_model or each.span.id in kept
    ]
    return sorted(left, key=lambda each: ends.get(each.span.id, each.span.end))


def _once_each(exchanges: Sequence[Exchange], speaker: Callable[[Span], str]) -> list[Exchange]:
    """Two libraries may each record a call, in spans of different names that are not parent and child."""
    kept: list[Exchange] = []
    places: dict[object, list[int]] = defaultdict(list)
    for each in (each for each in exchanges if each.outputs):
        said = tuple(
            (m.role, m.text.strip(), *((c.name, text_of(parsed(c.arguments))) for c in m.calls))
            for m in each.outputs
        )
        for at in places[said]:
            twin, span = kept[at].span, each.span
            nested = span.id == twin.parent or twin.id == span.parent
            if nested or (
                twin.name != span.name and each.by_model and (span.holds(twin) or twin.holds(span))
            ):
                kept[at] = each if speaker(span) and not speaker(twin) else kept[at]
                break
        else:
            places[said].append(len(kept))
            kept.append(each)
    return kept


def _with_arguments(exchanges: list[Exchange]) -> list[Exchange]:
    """Some frameworks leave a call's arguments empty, and have them on the tool's span."""
    at = None
    for index, each in enumerate(exchanges):
        if each.by_model:
            at = index
        elif at is not None and each.arguments not in ("", "{}"):
            *earlier, reply = exchanges[at].outputs
            result, calls = each.outputs[0], list(reply.calls)
            for place, call in enumerate(calls):
                same = call.id == result.call_id if call.id and result.call_id else call.name == result.name
                if same and call.arguments in ("", "{}"):
                    calls[place] = replace(call, arguments=each.arguments)
                    break
            exchanges[at] = replace(exchanges[at], outputs=[*earlier, replace(reply, calls=tuple(calls))])
    return exchanges


class _History:
    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.answered: set[str] = set()
        self.results = 0
        """Told since the last reply."""
        self.begun = False

    def note(self, message: Message) -> None:
        if message.role == "assistant":
            self.begun, self.results = True, 0
            self.answered -= {call.id for call in message.calls}
        elif message.role == "tool":
            self.results += 1
            self.answered |= {message.call_id} - {""}

    def news(self, inputs: Sequence[Message], transcript: Transcript) -> list[Message]:
        """The inputs that no earlier span has told."""
        if not inputs or (key := hash(tuple(inputs))) in self.seen:
            return []
        self.seen.add(key)
        replies = [index for index, message in enumerate(inputs) if message.role == "assistant"]
        if not self.begun and not transcript.question:
            return list(inputs)
        # With no reply in it, the input is a fresh prompt, not a turn.
        tail = inputs[replies[-1] + 1 :] if replies else ()
        waiting = {call.id for call in transcript.waiting}
        news = []
        for message in tail:
            if message.role == "user" and message.text.startswith("Observation:"):
                message = Message("tool", message.text)
            told = message.call_id in self.answered or (self.results and message.call_id not in waiting)
            if message.role != "tool" or not told:
                news.append(message)
        return news


def _lineage(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    seen = set()
    current: Span | None = span
    while current and current.id not in seen:
        seen.add(current.id)
        yield current
        current = by_id.get(current.parent)
