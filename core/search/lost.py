"""Replays that end in errors count for nothing. That biases the rest, if errors go with one outcome."""

from collections.abc import Sequence

from misstep.records import Replay, Run, Unresolved
from misstep.search.protocol import Inconclusive
from misstep.search.replayer import errors, successes, too_many

MOST_LOST = 0.25


def require_sound_label(replays: Sequence[Replay], step: int) -> None:
    """The probes say that the run had a chance up to `step`, and none after it."""
    probes = [replay for replay in replays if replay.arm == "resampled"]
    before = [probe for probe in probes if probe.step <= step]
    after = [probe for probe in probes if probe.step > step]
    for side in (before, after):
        lost = errors(side)
        if len(lost) > max(MOST_LOST * len(side), 1):
            raise too_many(lost)


def hidden_chance(replays: Sequence[Replay], rollouts: Sequence[Run], why: Unresolved) -> Inconclusive | None:
    """For a search that gave up: whether at some step the errors may have been its successes.

    To say that a run had no chance at all, even one such error is too many.
    """
    share = 0.0 if why == "no_chance" else MOST_LOST
    for step in sorted({replay.step for replay in replays}):
        own = [replay for replay in replays if replay.step == step and replay.arm != "faulty"]
        lost = errors(own)
        if len(lost) > successes(own) and len(lost) >= share * len(own):
            return too_many(lost)
    failed = [run for run in rollouts if run.error]
    succeeded = sum(run.outcome == "success" for run in rollouts)
    if len(failed) > succeeded and len(failed) >= share * len(rollouts):
        return Inconclusive("errors", f"{failed[0].error}: {failed[0].feedback}")
    return None
