"""Runs both arms of a trial, on fresh replays, until the evidence decides."""

import asyncio
from dataclasses import dataclass

from misstep.records import Action, Purpose, Replay, Tally
from misstep.replay.replayer import Inconclusive, Replayer, errors, successes
from misstep.replay.statistics import HOPELESS, hope, looks, paid_p


@dataclass(frozen=True, slots=True)
class Verdict:
    trial: str
    tally: Tally
    p_value: float
    confirmed: bool


async def both_arms(
    replayer: Replayer, purpose: Purpose, trial: str, step: int, fixed: Action, size: int
) -> Tally:
    """Replays 0 to size - 1 of each arm. Those that a smaller look ran are not run again."""
    faulty_arm, fixed_arm = await asyncio.gather(
        replayer.arm(purpose, trial, step, "faulty", replayer.run.tape[step].action, range(size)),
        replayer.arm(purpose, trial, step, "fixed", fixed, range(size)),
    )
    return _tally(faulty_arm, fixed_arm)


async def confirm(replayer: Replayer, step: int, fixed: Action, share: float = 1.0) -> Verdict:
    """`share` is the part of alpha that this candidate may spend."""
    spec = replayer.bench.recipe.replay
    trial = replayer.trial("confirm", step, fixed.content)
    sizes = looks(spec.max_runs)
    for size in sizes:
        tally = await both_arms(replayer, "confirm", trial, step, fixed, size)
        p_value = paid_p(tally, len(sizes), share)
        confirmed = p_value <= spec.alpha and tally.effect >= spec.min_effect
        left = spec.max_runs - size
        at_best = Tally(
            tally.faulty_successes,
            tally.faulty_runs + left,
            tally.fixed_successes + left,
            tally.fixed_runs + left,
        )
        out_of_reach = paid_p(at_best, len(sizes), share) > spec.alpha or at_best.effect < spec.min_effect
        if confirmed or out_of_reach or hope(tally, spec.min_effect) < HOPELESS:
            break
    return Verdict(trial, tally, p_value, confirmed)


def _tally(faulty: list[Replay], fixed: list[Replay]) -> Tally:
    """Errors count for neither side. Many of them, or many more in one arm, could hide the true effect."""
    lost_faulty, lost_fixed, size = errors(faulty), errors(fixed), len(faulty)
    lost = lost_faulty + lost_fixed
    if abs(len(lost_faulty) - len(lost_fixed)) > size / 4 or len(lost) > size:
        raise Inconclusive(lost)
    return Tally(successes(faulty), size - len(lost_faulty), successes(fixed), size - len(lost_fixed))
