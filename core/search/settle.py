"""Takes a failed run to a label, or to the reason that it has none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from misstep.records import Action, Confirmed, Hint, Mistake, Run, Searched, Unresolved, Unsettled
from misstep.search.confirm import Verdict, confirm, recovery_after
from misstep.search.hints import by_position
from misstep.search.lost import hidden_chance, require_sound_label
from misstep.search.priors import Prior
from misstep.search.protocol import Inconclusive
from misstep.search.repairs import Repair, Repairs, Source
from misstep.search.replayer import Replayer
from misstep.search.search import Candidate, GiveUp, Search, require_agent
from misstep.search.shape import measure_shape
from misstep.search.siblings import partings

# How alpha is shared among the candidates of one natural failure. The first is usually right.
SHARES = (0.55, 0.25, 0.1, 0.05, 0.05)
MOST_TRIALS = 8
DRAWS_AT_A_REVIEWED_STEP = 12

Guesses = Mapping[str, Mapping[int, float]]
"""By source: the weight that it gives to each step that it suspects."""


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Confirmed | Unsettled
    searched: Searched | None = None
    """What later searches can learn from this one."""
    mistakes: list[Mistake] = field(default_factory=list)
    """Every step whose trial passed, decisive or not."""


async def settle_natural(
    replayer: Replayer,
    sources: Sequence[Source],
    siblings: Sequence[Run] = (),
    guesses: Guesses | None = None,
    prior: Prior | None = None,
) -> Finding:
    """Searches for the decisive step, and confirms it. `siblings` are the task's other rollouts."""
    run = replayer.run
    if not sources:
        return Finding(_unsettled(run, "not_tried", "The recipe names no repairs."))
    if not replayer.sites:
        return Finding(_unsettled(run, "no_repair", "No model was called."))
    natural = _Natural(replayer, sources, siblings, guesses or {}, prior or Prior())
    verdict: Confirmed | Unsettled
    try:
        verdict = await natural.settle()
    except GiveUp as end:
        cause = hidden_chance(replayer.replays, siblings, end.why) or end
        verdict = _unsettled(run, cause.why, cause.detail)
    except Inconclusive as end:
        verdict = Unsettled(run.task_id, run.id, end.why, end.detail, end.error)
    return Finding(verdict, natural.searched, natural.mistakes)


async def settle_injected(replayer: Replayer, step: int, original: Action) -> Confirmed | Unsettled:
    run = replayer.run
    try:
        return await _confirm_injected(replayer, Repair(step, original, "original"))
    except GiveUp as end:
        return _unsettled(run, end.why, end.detail)
    except Inconclusive as end:
        return Unsettled(run.task_id, run.id, end.why, end.detail, end.error)


async def confirm_reviewed(replayer: Replayer, sources: Sequence[Source], step: int) -> Mistake | None:
    """One repair and one trial, at a step that a person chose. Only an agent's own reply can be repaired."""
    if not (step in replayer.sites and replayer.run.tape[step].role == "agent"):
        return None
    try:
        await replayer.probe("search", [step] * DRAWS_AT_A_REVIEWED_STEP)
        repair = await Repairs(replayer, sources).find(step)
        if repair is None:
            return None
        # The least share, since the search may have begun this very trial.
        verdict = await confirm(replayer, step, repair.action, min(SHARES))
    except Inconclusive:
        return None
    return _mistake(repair, verdict) if verdict and verdict.confirmed else None


class _Natural:
    """Tries the search's candidates, until one is confirmed and decisive."""

    def __init__(
        self,
        replayer: Replayer,
        sources: Sequence[Source],
        siblings: Sequence[Run],
        guesses: Guesses,
        prior: Prior,
    ) -> None:
        self._replayer, self._run = replayer, replayer.run
        parted = dict.fromkeys(partings(self._run, siblings), 1.0)
        self._hints = by_position({"siblings": parted, **guesses}, replayer.sites)
        self._repairs = Repairs(replayer, sources)
        self._search = Search(replayer, self._repairs, siblings, self._hints, prior)
        self._shares: dict[tuple[int, str], float] = {}
        self._refuted = False
        self.searched: Searched | None = None
        self.mistakes: list[Mistake] = []

    async def settle(self) -> Confirmed:
        for _ in range(MOST_TRIALS):
            candidate = await self._candidate()
            if candidate is None or not self._share_of(candidate.repair):
                break
            mistake = await self._try(candidate)
            if mistake is None:
                continue
            require_sound_label(self._replayer.replays, mistake.step)
            require_agent(self._run, mistake.step)
            if self._replayer.spec.effort == "thorough":
                return await self._thoroughly(mistake, had_a_chance=candidate.collapse is not None)
            return Confirmed(self._run.task_id, self._run.id, mistake)
        raise GiveUp("not_confirmed", f"None of {len(self._shares)} candidates held.")

    async def _candidate(self) -> Candidate | None:
        """None where the run did have a chance, but all of its repairs were refuted."""
        try:
            candidate = await self._search.candidate()
        except GiveUp as end:
            self._note_search(end.collapse)
            if self._refuted and end.why == "no_chance":
                return None
            raise
        self._note_search(candidate.collapse)
        return candidate

    def _note_search(self, collapse: int | None) -> None:
        """Later searches learn from this one up to its first candidate."""
        if self.searched is None:
            hints = tuple(
                Hint(source, position, weight)
                for source, named in self._hints.items()
                for position, weight in named.items()
            )
            wins, losses = self._search.counts()
            steered_by = self._search.steered_by
            self.searched = Searched(
                self._run.task_id, self._run.id, steered_by, hints, tuple(wins), tuple(losses), collapse
            )

    async def _try(self, candidate: Candidate) -> Mistake | None:
        """The mistake, if it is confirmed and the run never recovered from it."""
        repair, search = candidate.repair, self._search
        overtaken = None
        if candidate.collapse == self._replayer.sites.index(repair.step):
            overtaken = partial(search.overtaken, repair.step)
        verdict = await confirm(
            self._replayer, repair.step, repair.action, self._shares[repair.key], overtaken
        )
        if verdict is None:
            return None
        if not verdict.confirmed:
            self._repairs.refute(repair)
            self._refuted = True
            return None
        mistake = self._proven(repair, verdict)
        if overtaken and await search.later_culprit(repair.step):
            return None
        later = await search.survived_until(repair.step, verdict.tally)
        later = later or await recovery_after(self._replayer, repair.step, verdict.tally)
        if later is None:
            return mistake
        search.recovered_by(later)
        return None

    async def _thoroughly(self, mistake: Mistake, had_a_chance: bool) -> Confirmed:
        """Measures the shape, and moves the label if another confirmed drop is the decisive one."""
        run = self._run
        found = await measure_shape(self._replayer, mistake.step, mistake.tally, natural=had_a_chance)
        if found.decisive is not None and found.decisive != mistake.step:
            moved = await self._confirm_at(found.decisive)
            if moved and found.real:
                return Confirmed(run.task_id, run.id, moved, "staged", (mistake.step,))
            if moved:
                return Confirmed(run.task_id, run.id, moved)
            if found.decisive > mistake.step:
                detail = f"The run recovered, and no repair was confirmed at step {found.decisive}."
                raise GiveUp("no_repair", detail)
        if not found.real:
            detail = f"A repair of step {mistake.step} helps, but the chance did not drop there."
            raise GiveUp("no_single_step", detail)
        return Confirmed(run.task_id, run.id, mistake, found.shape, found.other_drops)

    async def _confirm_at(self, step: int) -> Mistake | None:
        require_agent(self._run, step)
        repair = await self._repairs.find(step)
        if repair is None or not self._share_of(repair):
            return None
        verdict = await confirm(self._replayer, step, repair.action, self._shares[repair.key])
        return self._proven(repair, verdict) if verdict and verdict.confirmed else None

    def _share_of(self, repair: Repair) -> float | None:
        """A candidate keeps its share of alpha, since a trial that was left may be taken up again."""
        if repair.key not in self._shares and len(self._shares) < len(SHARES):
            self._shares[repair.key] = SHARES[len(self._shares)]
        return self._shares.get(repair.key)

    def _proven(self, repair: Repair, verdict: Verdict) -> Mistake:
        mistake = _mistake(repair, verdict)
        if self._run.tape[repair.step].role == "agent" and mistake not in self.mistakes:
            self.mistakes.append(mistake)
        return mistake


async def _confirm_injected(replayer: Replayer, repair: Repair) -> Confirmed:
    run, step = replayer.run, repair.step
    verdict = await confirm(replayer, step, repair.action)
    assert verdict, "Only a later culprit leaves a trial without a verdict."
    tally = verdict.tally
    if not verdict.confirmed:
        raise GiveUp(
            "not_confirmed",
            f"With the fault {tally.faulty_successes} of {tally.faulty_runs} replays succeeded, "
            f"and without it {tally.fixed_successes} of {tally.fixed_runs}.",
        )
    later = await recovery_after(replayer, step, tally)
    if later is not None:
        detail = f"The run had recovered from the fault by step {later}, and failed for another reason."
        raise GiveUp("recovered", detail)
    require_sound_label(replayer.replays, step)
    if replayer.spec.effort != "thorough":
        return Confirmed(run.task_id, run.id, _mistake(repair, verdict))
    found = await measure_shape(replayer, step, tally, natural=False)
    if found.other_drops and found.decisive == found.other_drops[0] > step:
        raise GiveUp("recovered", f"The run recovered from the fault, and was lost at step {found.decisive}.")
    return Confirmed(run.task_id, run.id, _mistake(repair, verdict), found.shape, found.other_drops)


def _mistake(repair: Repair, verdict: Verdict) -> Mistake:
    return Mistake(
        repair.step,
        repair.action,
        repair.source,
        verdict.trial,
        verdict.tally,
        verdict.p_value,
        repair.reason,
    )


def _unsettled(run: Run, why: Unresolved, detail: str) -> Unsettled:
    return Unsettled(run.task_id, run.id, why, detail)
