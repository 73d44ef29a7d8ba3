"""Takes each replay and rollout as a reading of the run's chance at one position."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

from misstep.records import Replay, Run
from misstep.search.posterior import Count, Readings


def readings_of(
    replays: Sequence[Replay], siblings: Sequence[Run], steps: Sequence[int], planted: int | None
) -> Readings:
    """A probe reads the chance before its step, and a faulty arm the chance after it.

    The original action of an injected step counts as a probe. The task's other rollouts probe the first step.
    """
    chances: dict[int, list[str]] = defaultdict(list)
    fixes: dict[tuple[int, str], list[str]] = defaultdict(list)
    own = {(each.step, each.action.content) for each in replays if each.arm == "resampled" and each.action}
    chances[0] += [sibling.outcome for sibling in siblings]
    for replay in replays:
        position = bisect_left(steps, replay.step)
        if replay.arm == "faulty":
            chances[bisect_right(steps, replay.step)].append(replay.outcome)
        elif replay.arm == "resampled" or replay.step == planted:
            chances[position].append(replay.outcome)
        elif replay.action and (replay.step, replay.action.content) in own:
            fixes[position, replay.trial].append(replay.outcome)
    return Readings(
        [_count(position, outcomes) for position, outcomes in chances.items()],
        [_count(position, outcomes) for (position, _), outcomes in fixes.items()],
        None if planted is None else steps.index(planted),
    )


def _count(position: int, outcomes: list[str]) -> Count:
    return Count(position, outcomes.count("success"), outcomes.count("failure"))
