"""Gives calls that overlapped one order, which does not depend on which of them finished first.

A call comes after every call that it may have seen. That is each call that ended before it began, except
those of a lane that ran beside its own, unless it quotes them. Lanes that run side by side take turns.
"""

import heapq
from collections.abc import Sequence
from graphlib import TopologicalSorter

from misstep.episodes.lanes import Lanes, arguments_of
from misstep.episodes.matching import Matcher
from misstep.records import Entry
from misstep.records.lineage import quotes, said, texts_in


def one_order(calls: Sequence[Entry], matcher: Matcher, shared_state: bool) -> list[int]:
    """`calls` are in the order in which they began. With `shared_state`, each may have seen all before it."""
    lanes = Lanes(calls)
    seen: dict[int, set[int]] = {}
    rounds: dict[int, int] = {}
    for step in sorted(range(len(calls)), key=lambda step: calls[step].ended):
        earlier = [other for other in seen if calls[other].ended < calls[step].began]
        if not shared_state:
            earlier = _seen_by(step, earlier, calls, lanes)
        seen[step] = {*earlier, *lanes.hosted.get(step, ())}
        rounds[step] = max((rounds[other] for other in seen[step]), default=0) + calls[step].by_model

    def asked(step: int) -> tuple[str, str, str]:
        entry = calls[step]
        assert entry.request
        return entry.agent, matcher.masked(lanes.news.get(step, "")), matcher.mask(entry.request).digest

    names = [asked(step) for step in range(len(calls))]

    def rank(step: int) -> tuple[object, ...]:
        # Equal requests get their seeds in the order in which they began.
        first = next(iter(lanes.of[step].replies), step)
        within = lanes.call_number.get(step, 0), names[step]
        return rounds[step], not calls[step].by_model, names[first], first, within

    return _sorted_after(seen, [rank(step) for step in range(len(calls))])


def _seen_by(step: int, earlier: list[int], calls: Sequence[Entry], lanes: Lanes) -> list[int]:
    lane = lanes.of[step]
    seen = [other for other in earlier if lanes.of[other] not in lane.beside]
    if not lane.beside:
        return seen
    read = _read_by(step, calls, lanes)
    known = "\n".join(f"{_read_by(other, calls, lanes)}\n{calls[other].action.content}" for other in seen)
    for other in earlier:
        if lanes.of[other] in lane.beside and calls[other].by_model:
            texts = [text for text in _said_in(calls[other]) if quotes(read, text)]
            if any(text not in known and text not in lanes.news[other] for text in texts):
                seen.append(other)
    return seen


def _sorted_after(seen: dict[int, set[int]], ranks: list[tuple[object, ...]]) -> list[int]:
    """By rank, but no step before one that it has seen."""
    order = []
    sorter = TopologicalSorter(seen)
    sorter.prepare()
    ready: list[tuple[tuple[object, ...], int]] = []
    while sorter.is_active():
        for step in sorter.get_ready():
            heapq.heappush(ready, (ranks[step], step))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order


def _read_by(step: int, calls: Sequence[Entry], lanes: Lanes) -> str:
    if calls[step].by_model:
        return lanes.news[step]
    return f"{arguments_of(calls[step])}\n{calls[step].action.text}"


def _said_in(reply: Entry) -> list[str]:
    return [said(reply.action), *(text for call in reply.action.calls for text in texts_in(call.arguments))]
