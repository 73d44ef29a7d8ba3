"""The ways in which a judge can reach an opinion."""

from collections.abc import Awaitable, Callable

from misstep.judges.judge import Judge, Opinion

PROPOSALS = 3


async def whole(judge: Judge) -> Opinion | None:
    """The whole trace at once."""
    return await judge.pick()


async def stepwise(judge: Judge) -> Opinion | None:
    """Step by step, until one is found decisive."""
    for step in judge.steps:
        if step.kind != "user" and (opinion := await judge.examine(step.index)):
            return opinion
    return None


async def verify(judge: Judge) -> Opinion | None:
    """Propose a step, then examine it alone. A proposal that does not hold is withdrawn."""
    cleared: list[int] = []
    while len(cleared) < PROPOSALS and (proposal := await judge.pick(cleared)):
        if opinion := await judge.examine(proposal.step):
            return opinion
        cleared.append(proposal.step)
    return None


PROTOCOLS: dict[str, Callable[[Judge], Awaitable[Opinion | None]]] = {
    "whole": whole,
    "stepwise": stepwise,
    "verify": verify,
}
