"""Confirms a step: both arms of a trial, then a check that the run never recovered."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from misstep.records import Action, Purpose, Replay, Tally
from misstep.search.protocol import Trial
from misstep.search.replayer import Replayer, errors, sample_of, successes, too_many
from misstep.search.statistics import FUTILITY, anytime_p, pooled, prob_effect_at_least

FEWEST_RUNS = 4
MOST_RESTARTS = 2
FEW_SPOTS, MANY_SPOTS = 2, 10
FOLLOW_UPS = 5


@dataclass(frozen=True, slots=True)
class Verdict:
    trial: str
    tally: Tally
    p_value: float
    confirmed: bool


@dataclass(frozen=True, slots=True)
class Schedule:
    """How a trial's arms grow, until it passes or is given up."""

    most_runs: int
    least_effect: float
    """The trial is given up once an effect of this size has become unlikely."""
    growth: int
    """Each round adds at least one pair for this many that have run."""


async def both_arms(
    replayer: Replayer, purpose: Purpose, trial: str, step: int, fixed: Action | None, size: int
) -> Tally:
    """Replays 0 to size - 1 of each arm. With no `fixed` action, the second arm asks the agent anew."""
    faulty_arm, fixed_arm = await asyncio.gather(
        replayer.arm(purpose, trial, step, "faulty", replayer.run.tape[step].action, range(size)),
        replayer.arm(purpose, trial, step, "fixed" if fixed else "resampled", fixed, range(size)),
    )
    return tally_of(faulty_arm, fixed_arm)


async def grow(
    arms: Callable[[int], Awaitable[Tally]],
    passes: Callable[[Tally], bool],
    schedule: Schedule,
    done: Callable[[Tally, int], bool],
) -> tuple[Tally, int]:
    """Runs ever larger arms until `done`, or until more replays are not worth their cost."""
    size = FEWEST_RUNS
    while True:
        tally = await arms(size)
        if done(tally, size):
            return tally, size
        more = _pairs_needed(tally, schedule.most_runs - size, passes)
        if more is None or prob_effect_at_least(tally, schedule.least_effect) < FUTILITY:
            return tally, size
        size = min(size + max(more, size // schedule.growth), schedule.most_runs)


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
        if await _vouched(replayer, trial, step, fixed, restart):
            break
    return verdict


async def rerun(replayer: Replayer, step: int, fixed: Action, size: int, seed: int) -> Tally:
    """Both arms of a published label, at a fixed size and with new seeds."""
    for restart in range(MOST_RESTARTS + 1):
        trial = replayer.trial("verify", seed, *range(restart))
        tally = await both_arms(replayer, "verify", trial, step, fixed, size)
        if await _vouched(replayer, trial, step, fixed, restart):
            break
    return tally


def at_worst(tally: Tally, size: int) -> Tally:
    """As if every error had been a success of the faulty arm, or a failure of the fixed one."""
    return Tally(tally.faulty_successes + size - tally.faulty_runs, size, tally.fixed_successes, size)


def tally_of(faulty: list[Replay], fixed: list[Replay]) -> Tally:
    """Errors count for neither side. Many of them, or many more in one arm, could hide the true effect."""
    lost_faulty, lost_fixed, size = errors(faulty), errors(fixed), len(faulty)
    lost = lost_faulty + lost_fixed
    if abs(len(lost_faulty) - len(lost_fixed)) > size / 4 or len(lost) > size:
        raise too_many(lost)
    return Tally(successes(faulty), size - len(lost_faulty), successes(fixed), size - len(lost_fixed))


async def recovery_after(replayer: Replayer, step: int, tally: Tally) -> int | None:
    """A later step before which this very run was likely to succeed again, if one is found.

    The faulty arm shows how often the agents recover from this step. Where they never did, this run is
    unlikely to be the exception, and a few spots are probed. Where they did, many are.
    """
    # The faulty arm has already measured the chance before the very next model step.
    later = [site for site in replayer.sites if site > step][1:]
    count = min(len(later), MANY_SPOTS if tally.faulty_successes else FEW_SPOTS)
    spots = [later[(2 * index + 1) * len(later) // (2 * count)] for index in range(count)]
    bar = max(tally.faulty_successes / tally.faulty_runs + replayer.spec.min_effect, 0.5)
    for probe in reversed(await replayer.probe("recovery", spots)):
        if probe.outcome == "success":
            again = await replayer.probe("recovery", [probe.step] * FOLLOW_UPS)
            if successes(again) / len(again) >= bar:
                return probe.step
    return None


async def _trial(
    replayer: Replayer,
    trial: str,
    step: int,
    fixed: Action,
    share: float,
    overtaken: Callable[[], bool] | None,
) -> Verdict | None:
    spec = replayer.spec

    def passes(tally: Tally) -> bool:
        return anytime_p(tally, share) <= spec.alpha and tally.effect >= spec.min_effect

    def confirmed(tally: Tally, size: int) -> bool:
        return passes(tally) and at_worst(tally, size).effect >= spec.min_effect

    def left() -> bool:
        return overtaken is not None and overtaken()

    if overtaken:
        for size in (FEWEST_RUNS // 2, FEWEST_RUNS):
            await replayer.arm("confirm", trial, step, "faulty", replayer.run.tape[step].action, range(size))
            if left():
                return None
    tally, size = await grow(
        lambda size: both_arms(replayer, "confirm", trial, step, fixed, size),
        passes,
        Schedule(spec.max_runs, spec.min_effect, growth=8),
        done=lambda tally, size: confirmed(tally, size) or left(),
    )
    if not confirmed(tally, size) and left():
        return None
    return Verdict(trial, tally, anytime_p(tally, share), confirmed(tally, size))


async def _vouched(replayer: Replayer, trial: str, step: int, fixed: Action, restart: int) -> bool:
    counted = [replay for replay in replayer.replays if replay.trial == trial and replay.outcome != "error"]
    faulty_arm = [sample_of(trial, each.arm, each.index) for each in counted if each.arm == "faulty"]
    fixed_arm = [sample_of(trial, each.arm, each.index) for each in counted if each.arm == "fixed"]
    passed = Trial(trial, step, fixed, faulty_arm, fixed_arm)
    return await replayer.forks.vouch(passed, last_try=restart == MOST_RESTARTS)


def _pairs_needed(tally: Tally, most: int, passes: Callable[[Tally], bool]) -> int | None:
    """The fewest further pairs that could pass. They run at once, since none of them could be saved."""
    for more in range(1, most + 1):
        if passes(pooled(tally, Tally(0, more, more, more))):
            return more
    return None
