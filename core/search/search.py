"""Searches a natural failure for its next candidate: a step, and a repair for it."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from misstep.records import Replay, Run, Tally, Unresolved, Vote
from misstep.search.belief import COLLAPSE, SETBACK, SMALLEST_DROP, Belief, Floats
from misstep.search.chance import counted
from misstep.search.hints import SHORT_RUN, gather_hints, kind_of, steering
from misstep.search.priors import Hints, Prior, SearchRecord, setback_places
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
THOROUGH_SEARCHES = 4


class GiveUp(Exception):
    def __init__(self, why: Unresolved, detail: str) -> None:
        super().__init__(detail)
        self.why, self.detail = why, detail


class Search:
    """Its state is the replayer's replays, so a search that is given them carries on where it stopped."""

    def __init__(self, replayer: Replayer, siblings: Sequence[Run], prior: Prior | None = None) -> None:
        self._replayer, self._siblings, self._prior = replayer, siblings, prior or Prior()
        self.repairs = Repairs(replayer, siblings)
        self._sites = replayer.sites
        self._hints: Hints = {}
        self._first = 0
        """The position before which the culprit cannot be."""
        self._collapse: int | None = None
        self.by_rescue = False
        """Whether the last candidate is of a run that never had a real chance."""

    async def start(self, votes: Sequence[Vote] = (), hints: Hints | None = None) -> None:
        if not self._sites:
            raise GiveUp("no_repair", "No model was called.")
        if hints is None:
            hints = await gather_hints(self._replayer, self._siblings, votes, self.repairs.analyzer)
        self._hints = hints

    @property
    def steered_by(self) -> tuple[str, ...]:
        return steering(self._hints, self._prior, self._replayer.run)

    @property
    def record(self) -> SearchRecord:
        wins, losses = (each.astype(int).tolist() for each in self._counts())
        return SearchRecord(self._prior, self._hints, wins, losses, self._collapse)

    async def candidate(self) -> Repair:
        draws, self._collapse, self.by_rescue = 0, None, False
        while True:
            belief = self._belief(steered=True)
            chances, best = belief.culprits, int(belief.culprits.argmax())
            if belief.no_drop >= NO_CHANCE:
                return await self._earliest_rescue()
            likely = chances[best] >= WORTH_A_TRIAL
            unsure = likely and self._doubt_about_earlier(best) > DOUBT_ABOUT_EARLIER
            if likely and not unsure:
                self._collapse = best
                step = self._sites[await self._beginning_of_drop(best)]
                if repair := await self.repair_at(step):
                    return repair
                if chances[best] >= LIKELY:
                    # More draws either turn up a repair, or show that the run had less chance than it seemed.
                    if (draws := draws + 1) <= EXTRA_DRAWS and self._affordable:
                        await self._probe(step)
                        continue
                    if best == self._first:
                        return await self._earliest_rescue()
                    self.require_agent(step)
                    raise GiveUp("no_repair", f"The chance drops at step {step}, but {self._no_repair()}")
                self._collapse = None
            if not self._affordable:
                if belief.no_drop + chances[self._first] >= LIKELY:
                    return await self._earliest_rescue()
                raise GiveUp("no_single_step", "The chance of success does not drop at any one step.")
            await self._probe(self._sites[best if unsure else max(belief.best_probe(), self._first)])

    def _doubt_about_earlier(self, position: int) -> float:
        """A hint may say where to look, but the probes alone must rule out an earlier culprit."""
        belief = self._belief(steered=False)
        return float(belief.culprits[:position].sum()) + bool(position) * belief.no_drop

    async def repair_at(self, step: int) -> Repair | None:
        return await self.repairs.find(step, self._probes, screen=False)

    def is_collapse(self, step: int) -> bool:
        """Whether the last candidate was proposed as the step at which the run lost all but a little."""
        return self._collapse is not None and self._sites[self._collapse] == step

    def overtaken(self, step: int) -> bool:
        return bool(self._belief(steered=True).culprits[self._sites.index(step) + 1 :].sum() >= OVERTAKEN)

    async def later_culprit(self, step: int) -> bool:
        """Probes on after a trial has passed, since a faulty arm can fail a few times by luck."""
        at = self._sites.index(step) + 1
        while self._affordable and not self.overtaken(step):
            belief = self._belief(steered=False)
            if belief.culprits[at:].sum() <= DOUBT_ABOUT_LATER:
                break
            await self._probe(self._sites[max(belief.best_probe(), at)])
        return self.overtaken(step)

    def require_agent(self, step: int) -> None:
        """A run that a simulated user or environment lost is no agent's failure."""
        if (entry := self._replayer.run.tape[step]).role != "agent":
            why: Unresolved = "lost_by_user" if entry.role == "user" else "lost_by_environment"
            raise GiveUp(why, f"The run was lost at step {step}, by {entry.agent}, which is no agent.")

    def refute(self, repair: Repair) -> None:
        self.repairs.refuted.add((repair.step, repair.action.content))

    async def survived_until(self, step: int, tally: Tally) -> int | None:
        """The next step, if the run still had most of its chance there.

        A repair can beat a light slip by far, and so be confirmed, where the slip itself cost the run little.
        """
        at = self._sites.index(step)
        if step == self._sites[-1] or tally.faulty_successes < SMALLEST_DROP * tally.faulty_runs:
            return None
        while True:
            wins, losses = (each.astype(int).tolist() for each in self._counts())
            before, after = wins[at] + losses[at], wins[at + 1] + losses[at + 1]
            dropped = prob_effect_at_least(Tally(wins[at + 1], after, wins[at], before), SMALLEST_DROP)
            if max(dropped, 1 - dropped) >= SURE_OF_DROP or not self._affordable:
                return None if dropped >= 0.5 else self._sites[at + 1]
            await self._probe(self._sites[at + (after < before)])

    def recovered_by(self, step: int) -> None:
        """The run had a good chance again before `step`, so the culprit is not earlier."""
        self._first = self._sites.index(step)

    async def _beginning_of_drop(self, collapse: int) -> int:
        """A run can lose half its chance at one step and the rest a little later. The first is decisive."""
        places, weights = setback_places(collapse), self._prior.setback
        places[: self._first] = 0
        bearable = np.clip((1 - weights.no_drop) / SETBACK_CUT, *SETBACK_DOUBT)
        while collapse > self._first:
            belief = Belief.of(SETBACK, weights, places, *self._counts())
            at = max(belief.best_probe(), self._first)
            if 1 - belief.no_drop <= bearable * min((len(self._sites) - at) / CHEAP_PROBE, 1):
                break
            if belief.culprits.max() >= LIKELY:
                return int(belief.culprits.argmax())
            if not self._affordable:
                if belief.no_drop >= LIKELY:
                    break
                raise GiveUp(
                    "no_single_step", f"The chance of success fades, up to step {self._sites[collapse]}."
                )
            await self._probe(self._sites[at])
        return collapse

    def _belief(self, steered: bool) -> Belief:
        kinds = self.steered_by if steered else ()
        hints = {source: named for source, named in self._hints.items() if kind_of(source) in kinds}
        places = self._prior.places(len(self._sites), hints)
        places[: self._first] = 0
        return Belief.of(COLLAPSE, self._prior.collapse, places, *self._counts())

    def _counts(self) -> tuple[Floats, Floats]:
        """Successes and failures by position. Those from before a recovery are left out."""
        sites, tape = self._sites, self._replayer.run.tape
        wins, runs = counted(self._replayer.replays, sites)
        following = dict(pairwise(sites))
        for probe in self._probes:
            if probe.action and probe.action.content == tape[probe.step].action.content:
                runs[after := following.get(probe.step, -1)] += 1
                wins[after] += probe.outcome == "success"
        # The other rollouts are probes of the first step that are already paid for.
        outcomes = Counter(sibling.outcome for sibling in self._siblings)
        for site in sites[:1]:
            wins[site] += outcomes["success"]
            runs[site] += outcomes["success"] + outcomes["failure"]
        counts = np.array(
            [[wins[site] for site in sites], [runs[site] - wins[site] for site in sites]], float
        )
        counts[:, : self._first] = 0
        return counts[0], counts[1]

    @property
    def _probes(self) -> list[Replay]:
        return [r for r in self._replayer.replays if r.arm == "resampled" and r.outcome != "error"]

    @property
    def _affordable(self) -> bool:
        sites, spec = self._sites, self._replayer.runner.recipe.replay
        spent = sum(len(sites) - sites.index(r.step) for r in self._replayer.replays if r.purpose == "search")
        return spent < spec.max_search * len(sites) * (THOROUGH_SEARCHES if spec.effort == "thorough" else 1)

    async def _probe(self, step: int) -> None:
        """A long search probes more at once, so that a build does not wait for it.

        It never more than doubles a step's probes, since the first one there often settles the matter.
        """
        probed = [probe.step for probe in self._probes]
        extra = max(len(probed) - PROBES_ONE_BY_ONE, 0) // PROBES_PER_EXTRA
        await self._replayer.probe("search", [step] * max(min(1 + extra, probed.count(step)), 1))

    async def _earliest_rescue(self) -> Repair:
        """For a run that never had a real chance. A long one is tried at its hints, then bisected."""
        sites, self._collapse, self.by_rescue = self._sites[self._first :], None, True
        hinted = {
            at - self._first for source in ("siblings", "analyzer") for at in self._hints.get(source, ())
        }
        tried = [at for at in range(len(sites)) if len(sites) <= SHORT_RUN or not at or at in hinted]
        low = 0
        for high in tried:
            if repair := await self.repairs.find(sites[high], self._probes, screen=True):
                while low < high:
                    middle = (low + high) // 2
                    if earlier := await self.repairs.find(sites[middle], self._probes, screen=True):
                        repair, high = earlier, middle
                    else:
                        low = middle + 1
                return repair
            low = high + 1
        why: Unresolved = "no_single_step" if self.repairs.screened else "no_chance"
        raise GiveUp(why, f"The agents had no real chance from the start, and {self._no_repair()}")

    def _no_repair(self) -> str:
        outcome = "no repair of one step rescued the run" if self.repairs.screened else "no repair was found"
        guarded = len(self.repairs.guarded)
        return f"{outcome} ({guarded} rejected for stating the answer)." if guarded else f"{outcome}."
