"""Confirms a step: both arms of a trial, then a check that the run never recovered."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from misstep.records import Action, Purpose, Replay, Tally
from misstep.search.replayer import Inconclusive, Replayer, controlled, errors, successes
from misstep.search.statistics import FUTILITY, anytime_p, pooled, prob_effect_at_least

FEWEST_RUNS = 4
MOST_RESTARTS = 2


@dataclass(frozen=True, slots=True)
class Verdict:
    trial: str
    tally: Tally
    p_value: float
    confirmed: bool


async def both_arms(
    replayer: Replayer, purpose: Purpose, trial: str, step: int, fixed: Action, size: int
) -> Tally:
    """Replays 0 to size - 1 of each arm. Those that have run are not run again."""
    faulty_arm, fixed_arm = await asyncio.gather(
        replayer.arm(purpose, trial, step, "faulty", replayer.run.tape[step].action, range(size)),
        replayer.arm(purpose, trial, step, "fixed", fixed, range(size)),
    )
    return tally_of(faulty_arm, fixed_arm)


async def confirm(
    replayer: Replayer,
    step: int,
    fixed: Action,
    share: float = 1.0,
    overtaken: Callable[[], bool] | None = None,
) -> Verdict | None:
    """`share` is the part of alpha that this candidate may spend.

    The faulty arm probes the next step. The trial is left, with no verdict, once `overtaken` says that those
    probes point at a later culprit.
    """
    for restart in range(MOST_RESTARTS + 1):
        trial = replayer.trial("confirm", step, fixed.content, *range(restart))
        verdict = await _trial(replayer, trial, step, fixed, share, overtaken)
        if not (verdict and verdict.confirmed):
            return verdict
        # A trial is begun again only after one that passed, so this adds nothing to alpha.
        if await controls_hold(replayer, trial, step, fixed, last_try=restart == MOST_RESTARTS):
            break
    return verdict


async def controls_hold(replayer: Replayer, trial: str, step: int, fixed: Action, last_try: bool) -> bool:
    """False if the arms were served differently. Raises Inconclusive where a new trial would not help."""
    controls = replayer.controls
    faulty_arm, fixed_arm = replayer.calls_of(trial, "faulty"), replayer.calls_of(trial, "fixed")
    with controlled():
        if cause := controls.unlike([*filter(None, faulty_arm)], [*filter(None, fixed_arm)]):
            if last_try:
                controls.fail_model(cause)
            return False
        await controls.after_trial(replayer.run, step, fixed, trial, [faulty_arm, fixed_arm])
    return True


async def _trial(
    replayer: Replayer,
    trial: str,
    step: int,
    fixed: Action,
    share: float,
    overtaken: Callable[[], bool] | None,
) -> Verdict | None:
    spec, size = replayer.runner.recipe.replay, FEWEST_RUNS

    def passes(tally: Tally) -> bool:
        return anytime_p(tally, share) <= spec.alpha and tally.effect >= spec.min_effect

    if overtaken:
        for first in (size // 2, size):
            await replayer.arm("confirm", trial, step, "faulty", replayer.run.tape[step].action, range(first))
            if overtaken():
                return None
    while True:
        tally = await both_arms(replayer, "confirm", trial, step, fixed, size)
        if passes(tally) and at_worst(tally, size).effect >= spec.min_effect:
            return Verdict(trial, tally, anytime_p(tally, share), True)
        if overtaken and overtaken():
            return None
        more = pairs_needed(tally, spec.max_runs - size, passes)
        if more is None or prob_effect_at_least(tally, spec.min_effect) < FUTILITY:
            return Verdict(trial, tally, anytime_p(tally, share), False)
        size = min(size + max(more, size // 8), spec.max_runs)


def at_worst(tally: Tally, size: int) -> Tally:
    """As if every error had been a success of the faulty arm, or a failure of the fixed one."""
    return Tally(tally.faulty_successes + size - tally.faulty_runs, size, tally.fixed_successes, size)


def pairs_needed(tally: Tally, most: int, passes: Callable[[Tally], bool]) -> int | None:
    """The fewest further pairs that could pass. They run at once, since none of them could be saved."""
    return next(
        (more for more in range(1, most + 1) if passes(pooled(tally, Tally(0, more, more, more)))), None
    )


def tally_of(faulty: list[Replay], fixed: list[Replay]) -> Tally:
    """Errors count for neither side. Many of them, or many more in one arm, could hide the true effect."""
    lost_faulty, lost_fixed, size = errors(faulty), errors(fixed), len(faulty)
    lost = lost_faulty + lost_fixed
    if abs(len(lost_faulty) - len(lost_fixed)) > size / 4 or len(lost) > size:
        raise Inconclusive.of(lost)
    return Tally(successes(faulty), size - len(lost_faulty), successes(fixed), size - len(lost_fixed))


FEW_SPOTS, MANY_SPOTS = 2, 10
FOLLOW_UPS = 5


async def recovery_after(replayer: Replayer, step: int, tally: Tally) -> int | None:
    """A later step before which this very run was likely to succeed again, if one is found.

    The faulty arm shows how often the agents recover from this step. Where they never did, this run is
    unlikely to be the exception, and a few spots are probed; where they did, many are.
    """
    # The faulty arm has already measured the chance before the very next model step.
    later = [site for site in replayer.sites if site > step][1:]
    count = min(len(later), MANY_SPOTS if tally.faulty_successes else FEW_SPOTS)
    spots = [later[(2 * index + 1) * len(later) // (2 * count)] for index in range(count)]
    bar = max(tally.faulty_successes / tally.faulty_runs + replayer.runner.recipe.replay.min_effect, 0.5)
    for probe in reversed(await replayer.probe("recovery", spots)):
        if probe.outcome == "success":
            again = await replayer.probe("recovery", [probe.step] * FOLLOW_UPS)
            if successes(again) / len(again) >= bar:
                return probe.step
    return None
