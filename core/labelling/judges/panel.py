"""A panel's votes on one run, and what they agree on."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import fsum

from misstep.labelling.judges.judge import PROTOCOLS, Abstain, Judge, Opinion
from misstep.models.caller import Caller
from misstep.recipe.recipe import Recipe
from misstep.records import Run, Vote
from misstep.records.errors import RunError


async def panel_votes(recipe: Recipe, caller: Caller, question: str, run: Run) -> list[Vote]:
    # A judge never names a `user` step, so the results of a user's own tools are shown as such steps too.
    pairs = zip(run.steps, run.tape, strict=True)
    steps = [step if entry.role == "agent" else replace(step, kind="user") for step, entry in pairs]

    async def vote(seat: int) -> Vote:
        spec = recipe.panel[seat]
        # Named by how many like it sit before it, so that adding a judge repeats no other's calls.
        sample = (run.id, spec.protocol, recipe.panel[:seat].count(spec))
        judge = Judge(caller, spec.model, recipe.judges, question, steps, run.answer, sample)
        blank = Vote(run.task_id, run.id, seat, spec.model, spec.protocol)
        try:
            opinion = await PROTOCOLS[spec.protocol](judge)
        except Abstain as why:
            return replace(blank, abstention=str(why), reply=judge.last_reply)
        except RunError as error:
            return replace(blank, abstention="error", error=error.kind, detail=error.detail)
        if opinion is None:
            return replace(blank, abstention="no_step_found")
        # A small model often fills the field with the mode's name, which explains nothing.
        reason = opinion.reason.strip() if len(opinion.reason.split()) > 2 else None
        return replace(blank, step=opinion.step, failure_mode=opinion.mode or None, reason=reason)

    return list(await asyncio.gather(*map(vote, range(len(recipe.panel)))))


def consensus(votes: Sequence[Vote], quorum: int) -> int | None:
    """Of judges that have no record, and so weigh the same."""
    return agreed_step([vote.step for vote in votes], quorum)


def agreed_step(
    steps: Sequence[int | None], quorum: int | None, weights: Sequence[float] | None = None
) -> int | None:
    """The step with more weight than any other, from each seat's vote. Steps are never averaged.

    It needs `quorum` votes or, with no quorum, more than half of the whole panel's weight.
    """
    weights = weights or [1.0] * len(steps)
    seats = list(zip(steps, weights, strict=True))
    support = {step: fsum(w for own, w in seats if own == step) for step in steps if step is not None}
    ranked = sorted(support, key=support.__getitem__, reverse=True)
    if not ranked or (len(ranked) > 1 and support[ranked[0]] == support[ranked[1]]):
        return None
    best = ranked[0]
    has_quorum = quorum and steps.count(best) >= quorum
    has_majority = not quorum and 2 * support[best] > fsum(weights)
    return best if has_quorum or has_majority else None


def opinion_of(votes: Sequence[Vote], step: int | None) -> Opinion | None:
    """The commonest mode among the votes for this very step, with the reason of a judge who chose it."""
    about = [vote for vote in votes if vote.step == step]
    if step is None or not about:
        return None
    modes = Counter(vote.failure_mode for vote in about if vote.failure_mode)
    chosen = max(about, key=lambda vote: (modes[vote.failure_mode or ""], bool(vote.reason)))
    return Opinion(step, chosen.failure_mode or "", chosen.reason or "")
