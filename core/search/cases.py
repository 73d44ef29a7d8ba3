"""Takes a failed run to a candidate, and a candidate to a label or the reason that there is none."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from misstep.records import Case, Moved, Run, Vote
from misstep.search.confirm import Verdict, confirm, recovery_after
from misstep.search.lost import hidden_chance, require_sound_label
from misstep.search.priors import Prior, SearchRecord
from misstep.search.repairs import Repair, Repairs
from misstep.search.replayer import Inconclusive, Replayer, controlled
from misstep.search.search import GiveUp, Search
from misstep.search.shape import measure_shape

# How alpha is shared among the candidates of one natural failure. The first is usually right.
SHARES = (0.55, 0.25, 0.1, 0.05, 0.05)
MOST_TRIALS = 8
DRAWS_AT_A_REVIEWED_STEP = 12


async def propose(
    replayer: Replayer, siblings: Sequence[Run], votes: Sequence[Vote] = (), prior: Prior | None = None
) -> Case:
    """The first candidate for a natural failure."""
    case = Case(replayer.run.task_id, replayer.run.id, "natural")
    if not replayer.runner.recipe.replay.repairs:
        return replace(case, unresolved="not_tried", detail="The recipe names no repairs.")
    search = Search(replayer, siblings, prior)
    try:
        await replayer.check_from(0)
        await search.start(votes)
        case = _with_repair(case, await search.candidate())
    except (GiveUp, Inconclusive) as end:
        case = await _given_up(case, end, search, replayer)
    record = search.record.to_json() if replayer.sites else None
    return replace(case, steered_by=search.steered_by, search=record)


async def settle_natural(replayer: Replayer, siblings: Sequence[Run], proposed: Case | None = None) -> Case:
    """Carries on from `propose`, whose replays the replayer holds, until a candidate is confirmed."""
    record = SearchRecord.from_json(proposed.search) if proposed and proposed.search else None
    search = Search(replayer, siblings, record.prior if record else None)
    case = Case(replayer.run.task_id, replayer.run.id, "natural")
    shares, refuted = _Shares(), False
    try:
        await search.start(hints=record.hints if record else None)
        case = replace(case, steered_by=search.steered_by)
        for _ in range(MOST_TRIALS):
            repair = await search.candidate()
            if not (share := shares.of(repair)):
                break
            overtaken = partial(search.overtaken, repair.step) if search.is_collapse(repair.step) else None
            if not (verdict := await confirm(replayer, repair.step, repair.action, share, overtaken)):
                continue
            if not verdict.confirmed:
                search.refute(repair)
                refuted = True
                continue
            if overtaken and await search.later_culprit(repair.step):
                continue
            later = await search.survived_until(repair.step, verdict.tally)
            later = later or await recovery_after(replayer, repair.step, verdict.tally)
            if later is None:
                require_sound_label(replayer.replays, repair.step)
                search.require_agent(repair.step)
                labelled = _with_verdict(_with_repair(case, repair), verdict)
                return await _thoroughly(replayer, labelled, search, shares)
            search.recovered_by(later)
    except (GiveUp, Inconclusive) as end:
        # A search whose repairs were all refuted has run out of them, though the run did have a chance.
        if not (refuted and end.why == "no_chance"):
            return await _given_up(case, end, search, replayer)
    return replace(case, unresolved="not_confirmed", detail=f"None of {shares.count} candidates held.")


async def _thoroughly(replayer: Replayer, case: Case, search: Search, shares: "_Shares") -> Case:
    """Measures the shape, and moves the label if another confirmed drop is the decisive one."""
    assert case.step is not None and case.tally is not None
    if replayer.runner.recipe.replay.effort != "thorough":
        return case
    found = await measure_shape(replayer, case.step, case.tally, natural=not search.by_rescue)
    if found.decisive is not None and found.decisive != case.step:
        search.require_agent(found.decisive)
        repair = await search.repair_at(found.decisive)
        share = repair and shares.of(repair)
        verdict = await confirm(replayer, repair.step, repair.action, share) if repair and share else None
        if repair and verdict and verdict.confirmed:
            moved = _with_verdict(_with_repair(case, repair), verdict)
            return replace(moved, shape="staged", other_drops=(case.step,)) if found.real else moved
        if found.decisive > case.step:
            raise GiveUp(
                "no_repair", f"The run recovered, and no repair was confirmed at step {found.decisive}."
            )
    if not found.real:
        raise GiveUp(
            "no_single_step", f"A repair of step {case.step} helps, but the chance did not drop there."
        )
    return replace(case, shape=found.shape, other_drops=found.other_drops)


class _Shares:
    """A candidate keeps its share of alpha, since a trial that was left may be taken up again."""

    def __init__(self) -> None:
        self._given: dict[tuple[int, str], float] = {}

    @property
    def count(self) -> int:
        return len(self._given)

    def of(self, repair: Repair) -> float | None:
        key = (repair.step, repair.action.content)
        if key not in self._given and self.count < len(SHARES):
            self._given[key] = SHARES[self.count]
        return self._given.get(key)


async def settle_injected(replayer: Replayer, case: Case) -> Case:
    assert case.step is not None and case.fixed is not None
    try:
        verdict = await confirm(replayer, case.step, case.fixed)
        assert verdict is not None
        tally = verdict.tally
        if not verdict.confirmed:
            detail = (
                f"With the fault {tally.faulty_successes} of {tally.faulty_runs} replays succeeded, "
                f"and without it {tally.fixed_successes} of {tally.fixed_runs}."
            )
            return replace(case, unresolved="not_confirmed", detail=detail)
        if (later := await recovery_after(replayer, case.step, tally)) is not None:
            detail = f"The run had recovered from the fault by step {later}, and failed for another reason."
            return replace(case, unresolved="recovered", detail=detail)
        require_sound_label(replayer.replays, case.step)
        if replayer.runner.recipe.replay.effort == "thorough":
            found = await measure_shape(replayer, case.step, tally, natural=False)
            if found.other_drops and found.decisive == found.other_drops[0] > case.step:
                detail = f"The run recovered from the fault, and was lost at step {found.decisive}."
                return replace(case, unresolved="recovered", detail=detail)
            case = replace(case, shape=found.shape, other_drops=found.other_drops)
    except Inconclusive as end:
        return replace(case, unresolved=end.why, detail=end.detail, error=end.error)
    return _with_verdict(case, verdict)


async def confirm_reviewed(replayer: Replayer, siblings: Sequence[Run], step: int) -> Moved | None:
    """One repair and one trial, at a step that a person chose. Only an agent's own reply can be repaired."""
    tape = replayer.run.tape
    if not (step in replayer.sites and tape[step].role == "agent"):
        return None
    try:
        probes = await replayer.probe("search", [step] * DRAWS_AT_A_REVIEWED_STEP)
        repair = await Repairs(replayer, siblings).find(step, probes, screen=False)
        # The least share, since the search may have begun this very trial.
        verdict = await confirm(replayer, step, repair.action, min(SHARES)) if repair else None
    except Inconclusive:
        return None
    if not (repair and verdict and verdict.confirmed):
        return None
    return Moved(step, repair.action, repair.source, verdict.trial, verdict.tally, verdict.p_value)


def _with_repair(case: Case, repair: Repair) -> Case:
    return replace(
        case, step=repair.step, fixed=repair.action, repair_source=repair.source, reason=repair.reason
    )


def _with_verdict(case: Case, verdict: Verdict) -> Case:
    return replace(case, trial=verdict.trial, tally=verdict.tally, p_value=verdict.p_value)


async def _given_up(case: Case, end: GiveUp | Inconclusive, search: Search, replayer: Replayer) -> Case:
    if search.repairs.analyzer and (error := search.repairs.analyzer.error):
        return replace(case, unresolved="errors", detail=f"the analyzer: {error}", error=error.kind)
    if isinstance(end, GiveUp):
        end = await _truer_cause(replayer, end) or end
    kind = end.error if isinstance(end, Inconclusive) else None
    return replace(case, unresolved=end.why, detail=end.detail, error=kind)


async def _truer_cause(replayer: Replayer, end: GiveUp) -> Inconclusive | None:
    """Errors, or a fork that loses something, can be why a search found no step."""
    won = [replay for replay in replayer.replays if replay.outcome == "success"]
    if won:
        first = min(won, key=lambda replay: replay.step)
        action = first.action or replayer.run.tape[first.step].action
        try:
            with controlled():
                await replayer.controls.fork_a_new_success(replayer.run, first.step, action)
        except Inconclusive as failed:
            return failed
    return hidden_chance(replayer.replays, replayer.controls.rollouts, end.why)
