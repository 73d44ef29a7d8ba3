"""A recipe's domain, and the runner that a job is given for one of its tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from misstep.episodes.calls import LiveCalls
from misstep.episodes.episode import Episode
from misstep.episodes.prefix import Fork
from misstep.labelling.fingerprint import episode_settings, fingerprint
from misstep.recipe.recipe import Recipe
from misstep.records import Run
from misstep.records.branches import branch_name, pack_branch
from misstep.records.compression import from_bytes, to_bytes
from misstep.records.schemas import from_rows, to_rows
from misstep.records.tape import action_of, action_row
from misstep.system.domain import Domain
from misstep.system.runner import Played, TaskRunner


class RecipeDomain(Domain):
    """`folder` is the recipe's."""

    def __init__(self, name: str, recipe: Recipe, folder: Path = Path()) -> None:
        super().__init__(
            name,
            recipe.domains[name],
            folder,
            first_model=recipe.first_model,
            scrub=recipe.scrubber(),
            key_variables=recipe.key_variables,
        )
        self.recipe = recipe
        self.fingerprint = cache(self._fingerprint)
        self.tracer = folder / Path(recipe.replay.tracer).expanduser() if recipe.replay.tracer else None

    def _fingerprint(self, code: str, called: frozenset[str]) -> str:
        """Of an episode that called these models. Its inputs are in its key already."""
        return fingerprint(episode_settings(self.recipe, self.name, code, called), ())


@dataclass
class RecipeRunner(TaskRunner):
    """Keeps each finished run in the journal, so that none is ever played again."""

    domain: RecipeDomain

    @property
    def recipe(self) -> Recipe:
        return self.domain.recipe

    async def play(self, sample: str, fork: Fork | None = None, keep_tape: bool = True) -> Played:
        """The steps of a replay without `keep_tape` go to the journal, in the same batch as its ending."""
        scope, outbox = self.caller.scope, self.caller.models.outbox
        key = self.key_of(sample, fork, keep_tape)
        journalled = self.caller.journalled.get(key)
        if journalled and (played := self._finished(journalled)):
            return played
        played, episode = await self.play_episode(sample, key, fork, keep_tape)
        if fork and not keep_tape and self.recipe.replay.branches:
            steps = pack_branch(episode.tape, fork.tape, fork.step)
            name = branch_name(scope.name, key, steps)
            played = replace(played, branch=name)
            outbox.batch.branches.append((name, scope.name, scope.code, steps))
        if not played.run.error:
            outbox.batch.episodes.append(
                (scope.name, key, scope.code, scope.version, self._row(played, episode))
            )
        return played

    def _row(self, played: Played, episode: Episode) -> bytes:
        row = {
            "run": to_rows(Run, [played.run])[0],
            "fork_step": played.fork_step,
            "live_calls": played.live_calls,
            "action": played.action and action_row(played.action),
            "branch": played.branch,
            "calls": episode.calls.to_row(),
            "models": sorted(episode.models),
            "fingerprint": self._fingerprint(episode.models),
        }
        return to_bytes(row)

    def _finished(self, journalled: bytes) -> Played | None:
        """None if a model that the run called has changed since, or another would now be called."""
        row = from_bytes(journalled)
        if row["fingerprint"] != self._fingerprint(row["models"]):
            return None
        action = action_of(row["action"]) if row["action"] else None
        run = from_rows(Run, [row["run"]])[0]
        calls = LiveCalls.from_row(row["calls"]) if row["calls"] else None
        return Played(run, row["fork_step"], row["live_calls"], action, row["branch"], calls)

    def _fingerprint(self, called: Iterable[str]) -> str:
        return self.domain.fingerprint(self.caller.scope.code, frozenset(called))
