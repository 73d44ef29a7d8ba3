"""Names, runs and records the replays of one failed run."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence

from misstep.recipe.labelling import ReplaySpec
from misstep.records import Action, Arm, Purpose, Replay
from misstep.records.ids import digest
from misstep.search.protocol import Forks, Inconclusive

DRAWS = 3
_BY_CHANCE = ("token_limit", "empty_reply", "garbled_reply", "refused")


def successes(replays: Iterable[Replay]) -> int:
    return sum(replay.outcome == "success" for replay in replays)


def errors(replays: Iterable[Replay]) -> list[Replay]:
    return [replay for replay in replays if replay.outcome == "error"]


def too_many(lost: Sequence[Replay]) -> Inconclusive:
    """For replays that ended in errors. A divergence is named before any other error."""
    for replay in lost:
        if replay.error == "divergence":
            return Inconclusive("diverged", f"{replay.error}: {replay.detail}")
    return Inconclusive("errors", f"{lost[0].error}: {lost[0].detail}")


def usable(replays: Sequence[Replay]) -> list[Replay]:
    """Those that did not end in an error. Raises Inconclusive if there is none, or the budget is spent."""
    lost = errors(replays)
    if lost and (len(lost) == len(replays) or any(replay.error == "budget" for replay in lost)):
        raise too_many(lost)
    return [replay for replay in replays if replay.outcome != "error"]


def sample_of(trial: str, arm: Arm, index: int) -> str:
    return digest(trial, arm, index)


class Replayer:
    """A replay is named by its trial, arm and index. It runs once, and results come in index order."""

    def __init__(self, forks: Forks, spec: ReplaySpec, earlier: Iterable[Replay] = ()) -> None:
        self.forks, self.spec, self.run = forks, spec, forks.run
        self.sites = self.run.model_steps
        self._known = {(r.trial, r.arm, r.index): r for r in earlier if r.run_id == self.run.id}
        self._earlier = set(self._known)
        self._drawn = Counter(r.step for r in self.replays if r.trial == self.trial("probe", r.step))

    @property
    def replays(self) -> list[Replay]:
        """All that have finished, in an order that does not depend on when they did."""
        return [self._known[key] for key in sorted(self._known)]

    @property
    def probes(self) -> list[Replay]:
        return [each for each in self.replays if each.arm == "resampled" and each.outcome != "error"]

    @property
    def new_replays(self) -> list[Replay]:
        new = [replay for key, replay in self._known.items() if key not in self._earlier]
        return sorted(new, key=lambda r: (r.purpose, r.step, r.trial, r.arm, r.index))

    def trial(self, *parts: object) -> str:
        return digest(self.run.id, *parts)[:16]

    async def arm(
        self, purpose: Purpose, trial: str, step: int, arm: Arm, action: Action | None, indices: Sequence[int]
    ) -> list[Replay]:
        """Continue from `step` with `action` there, or with a new reply if it is None."""
        due = [index for index in indices if (trial, arm, index) not in self._known]
        if due:
            endings = await self.forks.replay(step, action, [sample_of(trial, arm, index) for index in due])
            for index, ending in zip(due, endings, strict=True):
                self._known[trial, arm, index] = Replay(
                    task_id=self.run.task_id,
                    run_id=self.run.id,
                    purpose=purpose,
                    step=step,
                    arm=arm,
                    trial=trial,
                    index=index,
                    outcome=ending.outcome,
                    final_answer=ending.answer,
                    calls=ending.calls,
                    action=None if arm == "faulty" else ending.action,
                    error=ending.error,
                    detail=ending.detail,
                    branch=ending.branch,
                )
        return [self._known[trial, arm, index] for index in indices]

    async def probe(self, purpose: Purpose, steps: Sequence[int]) -> list[Replay]:
        """Ask again at each step, to learn what chance the run had before it. Errors are left out."""
        replays: list[Replay] = []
        # One or two probes can all be cut or garbled by chance, and that is no reason to give up.
        for _ in range(DRAWS):
            draws = [self._draw(purpose, step, count) for step, count in Counter(steps).items()]
            replays = [replay for drawn in await asyncio.gather(*draws) for replay in drawn]
            if not all(replay.error in _BY_CHANCE for replay in replays):
                break
        return usable(replays)

    async def _draw(self, purpose: Purpose, step: int, count: int) -> list[Replay]:
        indices = range(self._drawn[step], self._drawn[step] + count)
        self._drawn[step] += count
        return await self.arm(purpose, self.trial("probe", step), step, "resampled", None, indices)
