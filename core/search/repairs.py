"""Chooses the fixed action of a natural failure among those that its sources propose."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from misstep.records import Action, Mistake, Replay, Run, Tally
from misstep.search.confirm import NO_RECORD, Verdict
from misstep.search.replayer import Replayer, successes, usable

PER_SOURCE = 2
SCREEN = 4


@dataclass(frozen=True, slots=True)
class Repair:
    step: int
    action: Action
    source: str
    reason: str | None = None
    own: bool = False
    """Whether it is the agent's own reply to this very prefix, from a run that then succeeded."""
    reveals_answer: bool = False
    record: Tally = NO_RECORD
    """How it did in probes, less the success for which it was chosen."""

    @property
    def key(self) -> tuple[int, str]:
        return self.step, self.action.content

    def proven_by(self, trial: Verdict) -> Mistake:
        return Mistake(
            self.step, self.action, self.source, trial.trial, trial.tally, trial.p_value, self.reason
        )


Source = Callable[[Run, int, Sequence[Replay]], AsyncIterator[Repair]]
"""Proposes repairs for a step of a run. It is given the run's probes so far."""


async def resampled(run: Run, step: int, probes: Sequence[Replay]) -> AsyncIterator[Repair]:
    """The probes' replies that led to success, those with the best record first."""
    wins, runs = Counter[str](), Counter[str]()
    won: dict[str, Action] = {}
    for probe in probes:
        if probe.step != step or not probe.action or probe.action.content == run.tape[step].action.content:
            continue
        runs[probe.action.content] += 1
        if probe.outcome == "success":
            wins[probe.action.content] += 1
            won.setdefault(probe.action.content, probe.action)
    for content in sorted(won, key=lambda content: runs[content] - 2 * wins[content]):
        record = Tally(0, 0, wins[content] - 1, runs[content] - 1)
        yield Repair(step, won[content], "resample", own=True, record=record)


class Repairs:
    """`sources` are in order of preference."""

    def __init__(self, replayer: Replayer, sources: Sequence[Source]) -> None:
        self._replayer, self._sources = replayer, sources
        self._refuted: set[tuple[int, str]] = set()
        self._revealing: set[tuple[int, str]] = set()
        self._screened = False

    async def find(self, step: int, screen_own: bool = False) -> Repair | None:
        """The first promising repair. One that is not the agent's own must first rescue a few replays."""
        run, probes = self._replayer.run, self._replayer.probes
        faulty = run.tape[step].action.content.strip()
        for source in self._sources:
            async for repair in source(run, step, probes):
                if repair.key in self._refuted or repair.action.content.strip() == faulty:
                    continue
                if repair.reveals_answer:
                    self._revealing.add(repair.key)
                elif (repair.own and not screen_own) or await self._rescues(repair):
                    return repair
                else:
                    self.refute(repair)
        return None

    def refute(self, repair: Repair) -> None:
        self._refuted.add(repair.key)

    def why_none(self) -> str:
        """The end of a sentence."""
        outcome = "no repair of one step rescued the run" if self._screened else "no repair was found"
        if self._revealing:
            return f"{outcome} ({len(self._revealing)} rejected for stating the answer)."
        return f"{outcome}."

    async def _rescues(self, repair: Repair) -> bool:
        self._screened = True
        trial = self._replayer.trial("screen", *repair.key)
        for size in (SCREEN, 2 * SCREEN):
            arm = await self._replayer.arm("screen", trial, repair.step, "fixed", repair.action, range(size))
            wins = successes(usable(arm))
            if wins != 1:
                break
        return wins > 1
