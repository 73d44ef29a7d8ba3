"""The independence control: a model that is asked the same thing again must be able to say something else.

Requests go in pairs, one pair after another. A cache repeats what an earlier pair was told, and a proxy that
merges requests tells both of a pair the same.
"""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import orjson

from misstep.episodes.calls import Draw, LiveCalls, Sampler
from misstep.episodes.matching import Matcher
from misstep.models.caller import Caller
from misstep.models.protocols import PROTOCOLS
from misstep.models.protocols.chat import make_request
from misstep.records import Entry, Message, Part, Request
from misstep.records.errors import RunError

OPEN_QUESTION = "Invent a strange festival in an imaginary town, and describe it in three sentences."
_REPLY_TOKENS = 48
_OPEN_PAIRS = 5
# Shorter replies may agree by chance.
_LONG_REPLY = 60
# For a model that will not answer the open question: an agent's own request is repeated, and respaced.
_MOST_AGENTS, _FEW_PAIRS, _MANY_PAIRS, _RESPACINGS = 8, 3, 24, 12
# Chance seldom changes the reply this often between pairs and never within one.
_CHANGES_OF_MERGED_PAIRS = 4
_NOT_CACHED = (
    "Turn off the response cache and the merging of requests in any proxy before it, "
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


@dataclass(slots=True)
class _Asked:
    """The replies to one request, pair by pair."""

    pairs: list[set[str]] = field(default_factory=list)

    @property
    def replies(self) -> set[str]:
        return set().union(*self.pairs)

    @property
    def long(self) -> bool:
        return any(len(reply) >= _LONG_REPLY for reply in self.replies)

    @property
    def differ(self) -> bool:
        """The first pair does not count, since requests that arrive together all miss a cache."""
        return any(len(pair) > 1 for pair in self.pairs[1:])

    @property
    def fresh(self) -> bool:
        """Whether there are more replies than two proxies could have kept from the first pair."""
        return len(self.replies) > 2

    @property
    def merged(self) -> bool:
        changes = sum(first != second for first, second in pairwise(self.pairs))
        return not self.differ and changes >= _CHANGES_OF_MERGED_PAIRS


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
            keys: set[object] = {(sampler, draw) for draw in draws}
            if greedy(caller, sampler):
                keys = {(sampler, draw.request) for draw in draws}
            if keys & seen:
                found.add(sampler)
            seen |= keys
    return found


async def variation(caller: Caller, sampler: Sampler, steps: Sequence[Entry]) -> Variation:
    """`steps` are some that the sampler wrote. Raises RunError if the budget is spent."""
    model = sampler.model
    openly = await _ask(caller, model, _open_question(caller, sampler), _OPEN_PAIRS)
    if openly.differ and (openly.fresh or not openly.long):
        return Variation(True, answers_openly=openly.fresh)
    by_agent = {entry.agent: entry.request for entry in reversed(steps) if entry.request}
    requests = list(by_agent.values())[:_MOST_AGENTS]
    for request in requests:
        asked = await _ask(caller, model, request, _FEW_PAIRS)
        # A long reply that never changes may be a guardrail's, and a few pairs may agree by chance.
        if not asked.differ and (len(asked.replies) > 1 or openly.long):
            asked = await _ask(caller, model, request, _MANY_PAIRS)
        if asked.merged:
            return _repeats(f"models.{model} gives requests that arrive together one reply.")
        if asked.differ and (asked.fresh or not openly.differ):
            return Variation(True)
    if openly.long:
        return _repeats(f"models.{model} repeated its reply to an open question, though the seeds differed.")
    for request in requests:
        if await _varies_only_with_spacing(caller, model, request):
            return _by_spacing(model)
    return Variation(None, f"models.{model} gave only short replies, which always agreed.")


def recited(
    matcher: Matcher, sampler: Sampler, steps: Sequence[Entry], arm: Sequence[LiveCalls]
) -> Request | None:
    """The request of a step whose long reply came again, word for word, in every replay of the faulty arm."""
    for entry in steps:
        if entry.request and len(entry.action.reasoning + entry.action.content) >= _LONG_REPLY:
            draw = Draw.of(matcher.mask(entry.request).digest, entry.action)
            if arm and all(draw in calls.draws.get(sampler, ()) for calls in arm):
                return entry.request
    return None


async def own_variation(caller: Caller, model: str, request: Request) -> Variation | None:
    """Finds a cache that keeps an agent's requests but not the open question, which is short and is cut off.

    Such a cache draws once for each spacing of the request, and then holds to each of those draws.
    """
    by_reply: dict[str, Request] = {}
    for spaces in range(1, _RESPACINGS + 1):
        respaced = _respaced(request, spaces)
        reply = await _reply(caller, model, respaced)
        if reply is not None:
            by_reply.setdefault(reply, respaced)
        if len(by_reply) == 2:
            break
    else:
        return None
    for reply, respaced in by_reply.items():
        if (await _ask(caller, model, respaced, _OPEN_PAIRS)).replies != {reply}:
            return None
    return _by_spacing(model)


def _by_spacing(model: str) -> Variation:
    return _repeats(f"models.{model} changes its reply with a prompt's spacing, but never with the seed.")


def _repeats(cause: str) -> Variation:
    return Variation(False, cause, _NOT_CACHED)


def _open_question(caller: Caller, sampler: Sampler) -> Request:
    question = make_request([Message.of("user", OPEN_QUESTION)], max_tokens=_REPLY_TOKENS)
    request = caller.with_sampling(sampler.model, question)
    fields = request.options.body | orjson.loads(sampler.settings)
    return Request(request.messages, PROTOCOLS[request.options.protocol].options_of(fields))


async def _ask(caller: Caller, model: str, request: Request, most_pairs: int) -> _Asked:
    """Stops as soon as the replies have shown that they vary."""
    asked = _Asked()
    while len(asked.pairs) < most_pairs and not (asked.differ and (asked.fresh or not asked.long)):
        first, second = await asyncio.gather(_reply(caller, model, request), _reply(caller, model, request))
        if first is None or second is None:
            break
        asked.pairs.append({first, second})
    return asked


async def _varies_only_with_spacing(caller: Caller, model: str, request: Request) -> bool:
    """A cache takes a respaced prompt for a new one. A model that has one answer gives it to both."""
    usual = await _reply(caller, model, request)
    others = 0
    for spaces in range(1, _RESPACINGS + 1):
        others += await _reply(caller, model, _respaced(request, spaces)) not in (usual, None)
    if others < _RESPACINGS // 6:
        return False
    return len((await _ask(caller, model, request, _MANY_PAIRS)).replies) == 1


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
