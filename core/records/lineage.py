"""Reads from a tape which calls are one conversation, and which tool call started each conversation."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import orjson

from misstep.records.messages import Action, Message

if TYPE_CHECKING:
    from misstep.records.runs import Entry

# A shorter text may stand in a request by chance.
SHORTEST_QUOTE = 6


def instances_in(tape: Sequence["Entry"]) -> dict[int, tuple[int, int | None]]:
    """For each model step: the number of its conversation among the agent's, and the step that started it."""
    found = {}
    counts: Counter[str] = Counter()
    conversations = conversations_in(tape)
    waits = _waits(tape, conversations)
    for steps in conversations:
        agent = tape[steps[0]].agent
        found.update(dict.fromkeys(steps, (counts[agent], _starter(tape, steps, waits))))
        counts[agent] += 1
    return found


def conversations_in(tape: Sequence["Entry"]) -> list[list[int]]:
    """The model steps of each. A call goes on with a conversation if its request holds that history."""
    conversations: list[list[int]] = []
    of_agent: dict[str, list[list[int]]] = defaultdict(list)
    texts = {n: entry.messages[-1].text for n, entry in enumerate(tape) if entry.by_model and entry.messages}
    for step, text in texts.items():
        entry = tape[step]
        at, candidates = _last_reply(entry.messages), of_agent[entry.agent]
        if at < 0:
            # Some agents send their whole history as one message that grows.
            candidates = [steps for steps in candidates if text.startswith(texts[steps[-1]])]
        own = _continued(tape, entry, at, candidates)
        if own is None:
            own = []
            conversations.append(own)
            of_agent[entry.agent].append(own)
        own.append(step)
    return conversations


def news(entry: "Entry") -> str:
    """The text of a request after the last reply in it."""
    messages = entry.messages
    return "\n".join(message.text for message in messages[_last_reply(messages) + 1 :])


def said(reply: Action | Message) -> str:
    """Frameworks may leave out the thinking."""
    return reply.text.rpartition("</think>")[2].strip()


def texts_in(arguments: str) -> list[str]:
    """The texts among a call's arguments that are long enough to be told from chance."""
    try:
        values = [orjson.loads(arguments)]
    except ValueError:
        return []
    texts = []
    while values:
        value = values.pop()
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
        elif isinstance(value, str) and len(value.strip()) >= SHORTEST_QUOTE:
            texts.append(value.strip())
    return texts


def quotes(text: str, quoted: str) -> bool:
    if not quoted or quoted not in text:
        return False
    return len(quoted) > 100 or bool(re.search(rf"(?<!\w){re.escape(quoted)}(?!\w)", text))


def _last_reply(messages: Sequence[Message]) -> int:
    return next((at for at in reversed(range(len(messages))) if messages[at].role == "assistant"), -1)


def _continued(
    tape: Sequence["Entry"], entry: "Entry", at: int, conversations: list[list[int]]
) -> list[int] | None:
    best, best_fit = None, 0
    for steps in conversations:
        last = tape[steps[-1]]
        if last.ended > entry.began:
            continue
        fit = _fit(last, entry, at)
        if len(steps) > 1 and last.request == entry.request:
            # The agent asks again.
            fit = 1
        if fit > best_fit:
            best, best_fit = steps, fit
    return best


def _fit(last: "Entry", entry: "Entry", at: int) -> int:
    """How surely `entry` follows `last`, or 0 if it does not. `at` is the place of its latest reply."""
    old, new = last.messages, entry.messages
    if at < 0:
        added = new[-1].text[len(old[-1].text) :]
        return int(len(old) == len(new) and bool(added) and said(last.action) in added)
    repeats = _gist(new[at]) == _gist(last.action)
    extends = len(old) <= at and new[: len(old)] == old
    if not (repeats or extends):
        return 0
    same_calls = new[at].calls == last.action.calls
    return 8 * extends + 4 * repeats + 2 * (_opening(old) == _opening(new)) + same_calls


def _gist(reply: Action | Message) -> object:
    return said(reply), [call.name for call in reply.calls]


def _opening(messages: Sequence[Message]) -> str:
    return next((message.text for message in messages if message.role == "user"), "")


def _waits(tape: Sequence["Entry"], conversations: list[list[int]]) -> dict[int, "Entry | None"]:
    """Each reply that called tools, and the call with which its conversation went on."""
    waits: dict[int, Entry | None] = {}
    for steps in conversations:
        following = [*(tape[step] for step in steps[1:]), None]
        waits.update(pair for pair in zip(steps, following, strict=True) if tape[pair[0]].action.calls)
    return waits


def _starter(tape: Sequence["Entry"], steps: list[int], waits: dict[int, "Entry | None"]) -> int | None:
    """None unless exactly one reply can be the one."""
    first, last = tape[steps[0]], tape[steps[-1]]
    earlier = [step for step in waits if step < steps[0]]
    waiting = [step for step in earlier if _is_open(tape, tape[step], waits[step], first)]
    found = [step for step in waiting if _hands_over(tape[step], first)]
    if not found and len(waiting) == 1:
        # That a call was open is not enough: an agent beside this one may be waiting for a tool of its own.
        after = waits[waiting[0]]
        if after and last.ended < after.began and _is_result(said(last.action), after):
            found = waiting
    return found[0] if len(found) == 1 else None


def _is_open(tape: Sequence["Entry"], parent: "Entry", after: "Entry | None", first: "Entry") -> bool:
    """Whether a call of `parent` still had no result when `first` began."""
    if not parent.ended < first.began < (after.began if after else math.inf):
        return False
    results = Counter(each.agent for each in tape if parent.ended < each.began and each.ended < first.began)
    return bool(Counter(f"tool:{call.name}" for call in parent.action.calls) - results)


def _is_result(answer: str, entry: "Entry") -> bool:
    """Whether a tool's result in this request holds the answer."""
    newest = entry.messages[_last_reply(entry.messages) + 1 :]
    results = [part.text for message in newest for part in message.parts_of("tool_result")]
    return len(answer) >= SHORTEST_QUOTE and any(quotes(result, answer) for result in results)


def _hands_over(parent: "Entry", first: "Entry") -> bool:
    """A text that the parent was given itself, such as the task, may have reached both from elsewhere."""
    asked = news(first)
    texts = [text for call in parent.action.calls for text in texts_in(call.arguments)]
    return any(
        quotes(asked, text) and not any(text in message.text for message in parent.messages) for text in texts
    )
