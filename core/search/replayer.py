"""Runs and records the replays of one failed run."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from misstep.episodes.calls import LiveCalls
from misstep.episodes.prefix import Fork
from misstep.labelling.job import RecipeRunner
from misstep.records import Action, Arm, Control, Purpose, Replay, Run, Unresolved
from misstep.records.errors import ErrorKind, RunError
from misstep.records.ids import digest
from misstep.system.controls.job import ControlFailed, Controls

DRAWS = 3
WHY: dict[Control, Unresolved] = {
    "fork": "unfaithful_fork",
    "independence": "not_independent",
    "model": "model_changed",
}
_BY_CHANCE = ("token_limit", "empty_reply", "garbled_reply", "refused")


class Inconclusive(Exception):
    """The replays mean nothing: too many ended in errors, or a control failed."""

    def __init__(self, why: Unresolved, detail: str, error: ErrorKind | None = None) -> None:
        super().__init__(detail)
        self.why, self.detail, self.error = why, detail, error

    @classmethod
    def of(cls, errors: Sequence[Replay]) -> "Inconclusive":
        worst = next((replay for replay in errors if replay.error == "divergence"), errors[0])
        return cls("diverged" if worst.error == "divergence" else "errors", f"{worst.error}: {worst.detail}")


@contextmanager
def controlled() -> Iterator[None]:
    """Turns what stops a control into the reason that the run has no label."""
    try:
        yield
    except ControlFailed as failed:
        raise Inconclusive(
            WHY[failed.check.control], f"{failed.check.detail} {failed.check.remedy}"
        ) from None
    except RunError as error:
        raise Inconclusive("errors", f"{error.kind}: {error.detail}", error.kind) from None


def successes(replays: Iterable[Replay]) -> int:
    return sum(replay.outcome == "success" for replay in replays)


def errors(replays: Iterable[Replay]) -> list[Replay]:
    return [replay for replay in replays if replay.outcome == "error"]


class Replayer:
    """A replay is named by its trial, arm and index. It runs once, and results come in index order."""

    def __init__(
        self, runner: RecipeRunner, run: Run, earlier: Iterable[Replay] = (), controls: Controls | None = None
    ) -> None:
        self.runner, self.run = runner, run
        self.controls = controls or Controls(runner)
        self._calls: dict[tuple[str, Arm, int], LiveCalls | None] = {}
        self._checked_from = len(run.tape) + 1
        self.sites = [index for index, entry in enumerate(run.tape) if entry.by_model]
        self._earlier = {(r.trial, r.arm, r.index): r for r in earlier if r.run_id == run.id}
        self._new: dict[tuple[str, Arm, int], Replay] = {}
        self._probes = {r.step: r.index for r in self.replays if r.trial == self.trial("probe", r.step)}

    @property
    def replays(self) -> list[Replay]:
        """All that have finished, in an order that does not depend on when they did."""
        known = self._earlier | self._new
        return [known[key] for key in sorted(known)]

    @property
    def new_replays(self) -> list[Replay]:
        return sorted(self._new.values(), key=lambda r: (r.purpose, r.step, r.trial, r.arm, r.index))

    def trial(self, *parts: object) -> str:
        return digest(self.run.id, *parts)[:16]

    async def arm(
        self, purpose: Purpose, trial: str, step: int, arm: Arm, action: Action | None, indices: Iterable[int]
    ) -> list[Replay]:
        """Continue from `step` with `action` there, or with a new reply if it is None."""
        fork = Fork(self.run.tape, step, action)
        await self.check_from(step if action is None else step + 1)
        return list(await asyncio.gather(*(self._one(purpose, trial, fork, arm, i) for i in indices)))

    async def check_from(self, step: int) -> None:
        """The controls that come before any replay which draws this step, and the later ones, anew."""
        if step < self._checked_from:
            with controlled():
                await self.controls.before_replays(self.run, step)
            self._checked_from = step

    def calls_of(self, trial: str, arm: Arm) -> list[LiveCalls | None]:
        """Of the replays that count."""
        own = sorted(key for key in self._calls if key[:2] == (trial, arm))
        return [self._calls[key] for key in own if self._new[key].outcome != "error"]

    async def probe(self, purpose: Purpose, steps: Sequence[int]) -> list[Replay]:
        """Ask again at each step, to learn what chance the run had before it. Errors are left out."""
        replays: list[Replay] = []
        if steps:
            await self.check_from(0)
        # One or two probes can all be cut or garbled by chance, and that is no reason to give up.
        for _ in range(DRAWS):
            replays = await self._draw(purpose, steps)
            if not all(replay.error in _BY_CHANCE for replay in replays):
                break
        return self.usable(replays)

    async def _draw(self, purpose: Purpose, steps: Sequence[int]) -> list[Replay]:
        draws = []
        for step in steps:
            index = self._probes[step] = self._probes.get(step, -1) + 1
            fork = Fork(self.run.tape, step, None)
            draws.append(self._one(purpose, self.trial("probe", step), fork, "resampled", index))
        return list(await asyncio.gather(*draws))

    def usable(self, replays: Sequence[Replay]) -> list[Replay]:
        failed = errors(replays)
        if failed and (len(failed) == len(replays) or any(r.error == "budget" for r in failed)):
            raise Inconclusive.of(failed)
        with controlled():
            self.controls.during_replays([calls for calls in self._calls.values() if calls])
        return [replay for replay in replays if replay.outcome != "error"]

    async def _one(self, purpose: Purpose, trial: str, fork: Fork, arm: Arm, index: int) -> Replay:
        key = (trial, arm, index)
        if known := self._earlier.get(key) or self._new.get(key):
            return known
        played = await self.runner.play(digest(*key), fork, keep_tape=False)
        run, self._calls[key] = played.run, played.calls
        self._new[key] = replay = Replay(
            task_id=run.task_id,
            run_id=self.run.id,
            purpose=purpose,
            step=fork.step,
            arm=arm,
            trial=trial,
            index=index,
            outcome=run.outcome,
            final_answer=run.answer,
            calls=played.live_calls,
            action=None if arm == "faulty" else played.action,
            error=run.error,
            detail=run.feedback if run.error else None,
            branch=played.branch,
        )
        return replay
