"""`effort: thorough`: measures whether a labelled run lost its chance at that step alone, or in stages."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

import numpy as np

from misstep.records import Shape, Tally
from misstep.search.belief import SMALLEST_DROP
from misstep.search.chance import counted
from misstep.search.chance_model import ChanceModel
from misstep.search.confirm import Schedule, both_arms, grow
from misstep.search.protocol import Inconclusive
from misstep.search.replayer import Replayer
from misstep.search.statistics import anytime_p

# The measuring may cost this many times `max_search`, and the test of a drop this many times `max_runs`.
SEARCHES, RUNS = 12, 5
PROBES_AT_ONCE = 12
SURE = 0.97
REAL_DROP = 0.2
# No number of probes tells a drop of 0.3 from one just below, so the survey looks for a little less.
SOUGHT_DROP = 0.25
RECOVERY = 0.2
LOCATED = 0.7
# How alpha is shared among the other drops that are put to the test.
SHARES = (0.6, 0.3, 0.1)


@dataclass(frozen=True, slots=True)
class Measured:
    shape: Shape
    other_drops: tuple[int, ...] = ()
    real: bool = True
    """Whether the chance fell at the labelled step itself."""
    decisive: int | None = None
    """The first confirmed drop from which the run never recovered."""


async def measure_shape(replayer: Replayer, step: int, tally: Tally, natural: bool) -> Measured:
    if not replayer.sites or step < replayer.sites[0]:
        return Measured("unknown")
    try:
        return await _Survey(replayer, step, tally).measure(natural)
    except Inconclusive as end:
        if end.detail.startswith("budget:"):
            raise
        return Measured("unknown")


class _Survey:
    def __init__(self, replayer: Replayer, step: int, tally: Tally) -> None:
        self._replayer, self._sites, self._tally = replayer, replayer.sites, tally
        self._label = bisect_right(self._sites, step) - 1
        self._spec = replayer.spec
        self._calls_left = SEARCHES * self._spec.max_search * len(self._sites)

    async def measure(self, natural: bool) -> Measured:
        real = not natural or await self._label_is_a_drop()
        shape, other = await self._other_drop()
        confirmed = sorted([self._label, *other]) if real else other
        model = self._model()
        means = model.means
        large = [at for at in confirmed if at == self._label or model.fell_by(at, SMALLEST_DROP) >= 0.5]
        lasting = [at for at in large if means[at + 1 :].max() < means[at + 1] + RECOVERY]
        decisive = self._sites[lasting[0]] if lasting else None
        return Measured(shape, tuple(self._sites[at] for at in other), real, decisive)

    async def _label_is_a_drop(self) -> bool:
        """A repair can rescue a run at a step that cost it little, because it had little left."""
        while True:
            fell = self._model().fell_by(self._label, REAL_DROP)
            if self._calls_left <= 0 or not 1 - SURE < fell < SURE:
                return fell >= 0.9
            _, runs = counted(self._replayer.replays, self._sites)
            sides = self._sites[self._label : self._label + 2]
            await self._probe(sides[-1] if 2 * runs[sides[-1]] < runs[sides[0]] else sides[0])

    async def _other_drop(self) -> tuple[Shape, list[int]]:
        shares, tried = iter(SHARES), set()
        while self._calls_left > 0:
            chances, best = self._model().first_other_drop()
            if chances[-1] >= SURE:
                return "single", []
            at = int(chances[:-1].argmax())
            if chances[at] >= LOCATED and at not in tried and (share := next(shares, None)):
                tried.add(at)
                if await self._confirms(at, share):
                    return "staged", [at]
            else:
                await self._probe(self._sites[best])
        return "unknown", []

    async def _confirms(self, at: int, share: float) -> bool:
        """The exact test again, on fresh replays: the step asked anew, against the step as it was."""
        replayer, step = self._replayer, self._sites[at]
        trial = replayer.trial("drop", step)

        def passes(tally: Tally) -> bool:
            return anytime_p(tally, share) <= self._spec.alpha

        tally, size = await grow(
            partial(both_arms, replayer, "shape", trial, step, None),
            passes,
            Schedule(RUNS * self._spec.max_runs, REAL_DROP, growth=4),
            done=lambda tally, size: passes(tally),
        )
        self._calls_left -= 2 * size * (len(self._sites) - at)
        return passes(tally) and self._model().fell_by(at, SOUGHT_DROP) >= 0.5

    def _model(self) -> ChanceModel:
        wins, runs = counted(self._replayer.replays, self._sites)
        # The run itself failed at its end.
        last = self._label == len(self._sites) - 1
        end = (self._tally.faulty_successes, self._tally.faulty_runs) if last else (0, 1)
        counts = np.array([*((wins[site], runs[site]) for site in self._sites), end], float)
        return ChanceModel(counts[:, 0], counts[:, 1] - counts[:, 0], self._label, SOUGHT_DROP)

    async def _probe(self, step: int) -> None:
        self._calls_left -= PROBES_AT_ONCE * (len(self._sites) - self._sites.index(step))
        await self._replayer.probe("shape", [step] * PROBES_AT_ONCE)
