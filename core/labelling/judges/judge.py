"""One judge reading one failed run. It sees the question, the steps and the final answer, never a label."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from misstep.labelling.judges.asking import ask_json, object_schema, render
from misstep.labelling.judges.windows import Window, ending_at, for_judges, windows
from misstep.models.caller import Caller
from misstep.recipe.labelling import JudgesSpec
from misstep.records import Message, Step
from misstep.records.taxonomy import MODES

PROMPTS = ("system", "run", "whole", "step", "choose")
_REASON, _MODE = {"type": "string"}, {"type": "string", "enum": list(MODES)}


class Abstain(Exception):
    """The judge names no step. The argument says why."""


@dataclass(frozen=True, slots=True)
class Opinion:
    step: int
    mode: str
    reason: str


@dataclass(slots=True)
class Judge:
    caller: Caller
    model: str
    spec: JudgesSpec
    question: str
    steps: Sequence[Step]
    answer: str
    sample: object
    last_reply: str | None = None

    def __post_init__(self) -> None:
        self.steps = for_judges(self.steps)

    async def pick(self, cleared: Sequence[int] = ()) -> Opinion | None:
        """Read the whole trace, window by window if it is long, and name a step that is not cleared."""
        parts = windows(self.steps, self.spec.window)
        picks = await asyncio.gather(
            *(self._pick_in(part, cleared) for part in parts), return_exceptions=True
        )
        suspects: dict[int, Opinion] = {}
        for pick in picks:
            if isinstance(pick, BaseException):
                raise pick
            if pick:
                suspects.setdefault(pick.step, pick)
        if len(suspects) < 2:
            return next(iter(suspects.values()), None)
        schema = object_schema(step={"type": "integer", "enum": list(suspects)})
        return suspects[(await self._ask("choose", schema, suspects=suspects.values()))["step"]]

    async def examine(self, step: int) -> Opinion | None:
        """Read up to one step, and say whether it is the decisive one."""
        schema = object_schema(reason=_REASON, decisive={"type": "boolean"}, mode=_MODE)
        for window in ending_at(self.steps, step, self.spec.window):
            reply = await self._ask("step", schema, window=window, step=step)
            if reply["decisive"]:
                return Opinion(step, reply["mode"], reply["reason"])
        return None

    async def _pick_in(self, window: Window, cleared: Sequence[int]) -> Opinion | None:
        choices = [i for i in window.indices if i not in cleared and self.steps[i].kind != "user"]
        if not choices:
            return None
        step = {"type": "integer", "enum": choices if window.whole else [*choices, -1]}
        schema = object_schema(reason=_REASON, step=step, mode=_MODE)
        reply = await self._ask("whole", schema, window=window, cleared=cleared)
        return Opinion(reply["step"], reply["mode"], reply["reason"]) if reply["step"] >= 0 else None

    async def _ask(self, prompt: str, schema: dict[str, Any], **values: object) -> dict[str, Any]:
        messages = [
            Message.of("system", render("system", modes=MODES)),
            Message.of("user", render(prompt, question=self.question, answer=self.answer, **values)),
        ]
        reply, text = await ask_json(self.caller, self.model, messages, schema, self.sample, self.spec)
        if reply is None:
            self.last_reply = text
            raise Abstain("unparseable")
        return reply


PROPOSALS = 3


async def whole(judge: Judge) -> Opinion | None:
    """The whole trace at once."""
    return await judge.pick()


async def stepwise(judge: Judge) -> Opinion | None:
    """Step by step, until one is found decisive."""
    for step in judge.steps:
        if step.kind == "user":
            continue
        opinion = await judge.examine(step.index)
        if opinion:
            return opinion
    return None


async def verify(judge: Judge) -> Opinion | None:
    """Propose a step, then examine it alone. A proposal that does not hold is withdrawn."""
    cleared: list[int] = []
    for _ in range(PROPOSALS):
        proposal = await judge.pick(cleared)
        if proposal is None:
            break
        if opinion := await judge.examine(proposal.step):
            return opinion
        cleared.append(proposal.step)
    return None


PROTOCOLS: dict[str, Callable[[Judge], Awaitable[Opinion | None]]] = {
    "whole": whole,
    "stepwise": stepwise,
    "verify": verify,
}
