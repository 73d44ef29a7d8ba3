"""The independence control: a model that is asked the same thing again must be able to say something else.

Requests go one after another, since requests that arrive together all miss a cache.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import orjson

from misstep.episodes.calls import LiveCalls, Sampler
from misstep.models.caller import Caller
from misstep.models.protocols import PROTOCOLS
from misstep.models.protocols.chat import make_request
from misstep.records import Entry, Message, Part, Request
from misstep.records.errors import RunError

OPEN_QUESTION = "Invent a strange festival in an imaginary town, and describe it in three sentences."
_REPLY_TOKENS = 48
# Two different replies are not enough: two proxies may each have kept one.
_DIFFERENT, _MOST_ASKS = 3, 10
# Shorter replies may agree by chance.
_LONG_REPLY = 60
# For a model that will not answer the open question: an agent's own request is repeated, and respaced.
_MOST_AGENTS, _REPEATS, _RESPACINGS, _MORE_REPEATS = 8, 4, 12, 48
_NOT_CACHED = (
    "Turn off the response cache of any proxy in front of it, "
    "and any setting that makes it greedy, such as `top_k: 1`."
)


@dataclass(frozen=True, slots=True)
class Variation:
    """Whether a sampler's replies vary. `varies` is None where nothing showed either way."""

    varies: bool | None
    cause: str = ""
    remedy: str = ""
    answers_openly: bool = False
    """Whether the open question showed it."""


def greedy(caller: Caller, sampler: Sampler) -> Variation | None:
    """Greedy replies do vary a little on a real server, so asking would not show this."""
    model = caller.models.by_name[sampler.model]
    if not (model.takes_temperature and orjson.loads(sampler.settings).get("temperature") == 0):
        return None
    cause = (
        f"models.{sampler.model} is asked at temperature 0, so its replays are one draw counted many times."
    )
    remedy = "Raise the temperature. If your agents set it, `drop: [temperature]` on the model leaves it out."
    return Variation(False, cause, remedy)


def in_doubt(caller: Caller, arm: Iterable[LiveCalls]) -> set[Sampler]:
    """The samplers that gave two replays of one arm the same reply to the same request."""
    seen: set[object] = set()
    found = set()
    for calls in arm:
        for sampler, draws in calls.draws.items():
            if greedy(caller, sampler):
                keys: set[object] = {(sampler, draw.request) for draw in draws}
            else:
                keys = {(sampler, draw) for draw in draws}
            if keys & seen:
                found.add(sampler)
            seen |= keys
    return found


async def variation(caller: Caller, sampler: Sampler, steps: Sequence[Entry]) -> Variation:
    """`steps` are some that the sampler wrote. Raises RunError if the budget is spent."""
    replies = await _different_replies(caller, sampler.model, _open_question(caller, sampler))
    long = any(len(reply) >= _LONG_REPLY for reply in replies)
    if len(replies) >= _DIFFERENT:
        return Variation(True, answers_openly=True)
    if len(replies) > 1 and not long:
        return Variation(True)
    requests = list({entry.agent: entry.request for entry in reversed(steps) if entry.request}.values())
    for request in requests[:_MOST_AGENTS]:
        enough = max(len(replies), 1) + 1
        if len(await _different_replies(caller, sampler.model, request, enough, _REPEATS)) >= enough:
            return Variation(True)
    if long:
        cause = f"models.{sampler.model} repeated its reply to an open question, though the seeds differed."
        return Variation(False, cause, _NOT_CACHED)
    for request in requests[:_MOST_AGENTS]:
        if await _varies_only_with_spacing(caller, sampler.model, request):
            cause = (
                f"models.{sampler.model} changes its reply with a prompt's spacing, but never with the seed."
            )
            return Variation(False, cause, _NOT_CACHED)
    return Variation(None, f"models.{sampler.model} gave only short replies, which always agreed.")


def _open_question(caller: Caller, sampler: Sampler) -> Request:
    question = make_request([Message.of("user", OPEN_QUESTION)], max_tokens=_REPLY_TOKENS)
    request = caller.with_sampling(sampler.model, question)
    fields = request.options.body | orjson.loads(sampler.settings)
    return Request(request.messages, PROTOCOLS[request.options.protocol].options_of(fields))


async def _different_replies(
    caller: Caller, model: str, request: Request, enough: int = _DIFFERENT, most: int = _MOST_ASKS
) -> set[str]:
    replies: set[str] = set()
    for _ in range(most):
        reply = await _reply(caller, model, request)
        if reply is None:
            break
        replies.add(reply)
        if len(replies) >= enough:
            break
    return replies


async def _varies_only_with_spacing(caller: Caller, model: str, request: Request) -> bool:
    """A cache takes a respaced prompt for a new one. A model that has one answer gives it to both."""
    usual = await _reply(caller, model, request)
    others = 0
    for spaces in range(1, _RESPACINGS + 1):
        others += await _reply(caller, model, _respaced(request, spaces)) not in (usual, None)
    if others < _RESPACINGS // 6:
        return False
    return len(await _different_replies(caller, model, request, 2, _MORE_REPEATS)) == 1


def _respaced(request: Request, spaces: int) -> Request:
    *earlier, last = request.messages
    parts = list(last.parts)
    for index, part in enumerate(parts):
        if part.kind in ("text", "tool_result"):
            parts[index] = Part.of(part.kind, part.text + " " * spaces, part.id, part.name)
    return Request((*earlier, replace(last, parts=tuple(parts))), request.options)


async def _reply(caller: Caller, model: str, request: Request) -> str | None:
    """Without its white space. None if the server gave no usable reply."""
    try:
        action = await caller.draw(model, request, secrets.randbelow(2**31))
    except RunError as error:
        if error.kind == "budget":
            raise
        return None
    return "".join((action.reasoning + action.content).split())
