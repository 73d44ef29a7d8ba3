"""Finds the step at which a failed run lost its chance, and a repair for it.

A position counts the run's model steps, and a step counts all of its steps.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from misstep.records import Run, Tally, Unresolved
from misstep.search.belief import COLLAPSE, SETBACK, SMALLEST_DROP, Belief, Floats
from misstep.search.chance import counted
from misstep.search.hints import SHORT_RUN, kind_of, steering
from misstep.search.priors import Hints, Prior, setback_places
from misstep.search.repairs import Repair, Repairs
from misstep.search.replayer import Replayer
from misstep.search.statistics import prob_effect_at_least

LIKELY = 0.8
# The trial's faulty arm probes the next step, so a trial may begin while a later culprit is still possible.
WORTH_A_TRIAL = 0.55
OVERTAKEN = 0.85
DOUBT_ABOUT_LATER = 0.01
# Confirmation refutes a candidate that is too early, but not one that is too late: after the culprit, any
# lucky repair passes. So the search itself must be nearly sure that the run still had a chance.
DOUBT_ABOUT_EARLIER = 0.004
NO_CHANCE = 0.9
# The search looks back until a setback is this many times less likely than in its prior, within these bounds.
SETBACK_CUT, SETBACK_DOUBT = 5, (0.02, 0.05)
# Where the next probe takes fewer calls than this, that doubt shrinks in proportion.
CHEAP_PROBE = 12
SURE_OF_DROP = 0.9
EXTRA_DRAWS = 8
# After this many probes, each round has one more for every few that have run since.
PROBES_ONE_BY_ONE, PROBES_PER_EXTRA = 12, 4
# `effort: thorough` is for runs that fail in stages, which are those that use up `max_search`.
SEARCHES = {"default": 1, "thorough": 4}


class GiveUp(Exception):
    """`collapse` is the position at which the run had lost all but a little, if the search found it."""

    def __init__(self, why: Unresolved, detail: str, collapse: int | None = None) -> None:
        super().__init__(detail)
        self.why, self.detail, self.collapse = why, detail, collapse


@dataclass(frozen=True, slots=True)
class Candidate:
    repair: Repair
    collapse: int | None
    """The position at which the run lost all but a little. None if it never had a real chance."""


def require_agent(run: Run, step: int, collapse: int | None = None) -> None:
    """A run that a simulated user or environment lost is no agent's failure."""
    entry = run.tape[step]
    if entry.role != "agent":
        why: Unresolved = "lost_by_user" if entry.role == "user" else "lost_by_environment"
        raise GiveUp(why, f"The run was lost at step {step}, by {entry.agent}, which is no agent.", collapse)


class Search:
    """Probes where it learns most about the culprit. `siblings` are the task's other rollouts."""

    def __init__(
        self, replayer: Replayer, repairs: Repairs, siblings: Sequence[Run], hints: Hints, prior: Prior
    ) -> None:
        self._replayer, self._repairs, self._siblings = replayer, repairs, siblings
        self._hints, self._prior, self._sites = hints, prior, replayer.sites
        self.steered_by = steering(hints, prior, replayer.run)
        self._first = 0
        """The position before which the culprit cannot be."""

    async def candidate(self) -> Candidate:
        """Raises GiveUp if there is none."""
        draws = 0
        while True:
            belief = self._belief(steered=True)
            chances, best = belief.culprits, int(belief.culprits.argmax())
            if belief.no_drop >= NO_CHANCE:
                return await self._earliest_rescue()
            position = max(belief.best_probe(), self._first)
            if chances[best] >= WORTH_A_TRIAL and self._doubt_about_earlier(best) > DOUBT_ABOUT_EARLIER:
                position = best
            elif chances[best] >= WORTH_A_TRIAL:
                step = self._sites[await self._beginning_of_drop(best)]
                if repair := await self._repairs.find(step):
                    return Candidate(repair, best)
                if chances[best] >= LIKELY:
                    draws += 1
                    if draws > EXTRA_DRAWS or not self._affordable:
                        return await self._without_repair(step, best)
                    # More draws either turn up a repair, or show that the run had less chance than it seemed.
                    position = self._sites.index(step)
            if not self._affordable:
                if belief.no_drop + chances[self._first] >= LIKELY:
                    return await self._earliest_rescue()
                raise GiveUp("no_single_step", "The chance of success does not drop at any one step.")
            await self._probe(position)

    def overtaken(self, step: int) -> bool:
        """Whether the probes now point at a later culprit."""
        later = self._belief(steered=True).culprits[self._sites.index(step) + 1 :]
        return bool(later.sum() >= OVERTAKEN)

    async def later_culprit(self, step: int) -> bool:
        """Probes on after a trial has passed, since a faulty arm can fail a few times by luck."""
        after = self._sites.index(step) + 1
        while self._affordable and not self.overtaken(step):
            belief = self._belief(steered=False)
            if belief.culprits[after:].sum() <= DOUBT_ABOUT_LATER:
                break
            await self._probe(max(belief.best_probe(), after))
        return self.overtaken(step)

    async def survived_until(self, step: int, tally: Tally) -> int | None:
        """The next step, if the run still had most of its chance there.

        A repair can beat a light slip by far, and so be confirmed, where the slip itself cost the run little.
        """
        at = self._sites.index(step)
        if step == self._sites[-1] or tally.faulty_successes < SMALLEST_DROP * tally.faulty_runs:
            return None
        while True:
            wins, losses = self.counts()
            before, after = wins[at] + losses[at], wins[at + 1] + losses[at + 1]
            dropped = prob_effect_at_least(Tally(wins[at + 1], after, wins[at], before), SMALLEST_DROP)
            if max(dropped, 1 - dropped) >= SURE_OF_DROP or not self._affordable:
                return None if dropped >= 0.5 else self._sites[at + 1]
            await self._probe(at + 1 if after < before else at)

    def recovered_by(self, step: int) -> None:
        """The run had a good chance again before `step`, so the culprit is not earlier."""
        self._first = self._sites.index(step)

    def counts(self) -> tuple[list[int], list[int]]:
        """Successes and failures by position. Those from before a recovery are left out."""
        sites, tape = self._sites, self._replayer.run.tape
        wins, runs = counted(self._replayer.replays, sites)
        # A probe that drew the run's own reply again is a probe of the next step too.
        following = dict(pairwise(sites))
        for probe in self._replayer.probes:
            repeated = probe.action and probe.action.content == tape[probe.step].action.content
            if repeated and probe.step in following:
                runs[following[probe.step]] += 1
                wins[following[probe.step]] += probe.outcome == "success"
        # The other rollouts are probes of the first step that are already paid for.
        outcomes = Counter(sibling.outcome for sibling in self._siblings)
        wins[sites[0]] += outcomes["success"]
        runs[sites[0]] += outcomes["success"] + outcomes["failure"]
        for site in sites[: self._first]:
            wins[site] = runs[site] = 0
        return [wins[site] for site in sites], [runs[site] - wins[site] for site in sites]

    def _doubt_about_earlier(self, position: int) -> float:
        """A hint may say where to look, but the probes alone must rule out an earlier culprit."""
        if position == 0:
            return 0.0
        belief = self._belief(steered=False)
        return float(belief.culprits[:position].sum()) + belief.no_drop

    async def _without_repair(self, step: int, collapse: int) -> Candidate:
        if collapse == self._first:
            return await self._earliest_rescue()
        require_agent(self._replayer.run, step, collapse)
        raise GiveUp(
            "no_repair", f"The chance drops at step {step}, but {self._repairs.why_none()}", collapse
        )

    async def _beginning_of_drop(self, collapse: int) -> int:
        """A run can lose half its chance at one step and the rest a little later. The first is decisive."""
        if collapse <= self._first:
            return collapse
        places, weights = setback_places(collapse), self._prior.setback
        places[: self._first] = 0
        bearable = np.clip((1 - weights.no_drop) / SETBACK_CUT, *SETBACK_DOUBT)
        while True:
            belief = Belief.of(SETBACK, weights, places, *self._count_arrays())
            at = max(belief.best_probe(), self._first)
            if 1 - belief.no_drop <= bearable * min((len(self._sites) - at) / CHEAP_PROBE, 1):
                return collapse
            if belief.culprits.max() >= LIKELY:
                return int(belief.culprits.argmax())
            if self._affordable:
                await self._probe(at)
            elif belief.no_drop >= LIKELY:
                return collapse
            else:
                detail = f"The chance of success fades, up to step {self._sites[collapse]}."
                raise GiveUp("no_single_step", detail, collapse)

    async def _earliest_rescue(self) -> Candidate:
        """For a run that never had a real chance. A long one is tried at its hints, then bisected."""
        positions = range(self._first, len(self._sites))
        hinted = {self._first, *self._hints.get("siblings", ()), *self._hints.get("analyzer", ())}
        low = self._first
        for high in positions:
            if len(positions) > SHORT_RUN and high not in hinted:
                continue
            if repair := await self._repairs.find(self._sites[high], screen_own=True):
                return Candidate(await self._earliest_between(low, high, repair), None)
            low = high + 1
        why: Unresolved = "no_single_step" if self._repairs.screened else "no_chance"
        raise GiveUp(why, f"The agents had no real chance from the start, and {self._repairs.why_none()}")

    async def _earliest_between(self, low: int, high: int, repair: Repair) -> Repair:
        """`repair` rescues the run at `high`."""
        while low < high:
            middle = (low + high) // 2
            earlier = await self._repairs.find(self._sites[middle], screen_own=True)
            if earlier:
                repair, high = earlier, middle
            else:
                low = middle + 1
        return repair

    def _belief(self, steered: bool) -> Belief:
        hints = {
            source: named
            for source, named in self._hints.items()
            if steered and kind_of(source) in self.steered_by
        }
        places = self._prior.places(len(self._sites), hints)
        places[: self._first] = 0
        return Belief.of(COLLAPSE, self._prior.collapse, places, *self._count_arrays())

    def _count_arrays(self) -> tuple[Floats, Floats]:
        wins, losses = self.counts()
        return np.array(wins, float), np.array(losses, float)

    @property
    def _affordable(self) -> bool:
        sites, spec = self._sites, self._replayer.spec
        spent = sum(len(sites) - sites.index(r.step) for r in self._replayer.replays if r.purpose == "search")
        return spent < spec.max_search * len(sites) * SEARCHES[spec.effort]

    async def _probe(self, position: int) -> None:
        """A long search probes more at once, so that a build does not wait for it.

        It never more than doubles a step's probes, since the first one there often settles the matter.
        """
        step, probed = self._sites[position], [probe.step for probe in self._replayer.probes]
        extra = max(len(probed) - PROBES_ONE_BY_ONE, 0) // PROBES_PER_EXTRA
        await self._replayer.probe("search", [step] * max(min(1 + extra, probed.count(step)), 1))
