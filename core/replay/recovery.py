"""Checks that a run never got its chance back after a confirmed step."""

from misstep.records import Tally
from misstep.replay.replayer import Replayer, successes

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
    bar = max(tally.faulty_successes / tally.faulty_runs + replayer.bench.recipe.replay.min_effect, 0.5)
    for probe in reversed(await replayer.probe("recovery", spots)):
        if probe.outcome == "success":
            again = await replayer.probe("recovery", [probe.step] * FOLLOW_UPS)
            if successes(again) / len(again) >= bar:
                return probe.step
    return None
