"""Plays episodes: opens the environment, runs the system, grades the run, and journals how it ended."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from misstep.domains.environments.opened import opened
from misstep.domains.graders.base import Grade, Submission
from misstep.domains.graders.rubric import RubricGrader
from misstep.episodes.calls import LiveCalls
from misstep.episodes.domain import Domain
from misstep.episodes.episode import Episode
from misstep.episodes.gateway.taped import attach_context
from misstep.episodes.prefix import Fork
from misstep.episodes.snapshots import Snapshots
from misstep.models.caller import Caller
from misstep.models.replies import without_thinking
from misstep.recipe.recipe import Recipe
from misstep.records import Action, Outcome, Request, Run, Task, TaskView
from misstep.records.branches import branch_name, pack_branch
from misstep.records.compression import from_bytes, to_bytes
from misstep.records.errors import ErrorKind, LimitReached, RunError
from misstep.records.ids import digest
from misstep.records.schemas import from_rows, to_rows
from misstep.records.tape import action_of, action_row

# A workspace holds its commands, its tests and its image to their own limits, and they wait for their turn.
WORKSPACE_SECONDS = 7200


@dataclass(frozen=True, slots=True)
class Played:
    run: Run
    fork_step: int | None
    live_calls: int
    action: Action | None = None
    """What stood at the fork, quoting the ids of the run that was forked."""
    branch: str | None = None
    """Names the steps of a replay that came back without them."""
    calls: LiveCalls | None = None
    """None for a run that was journalled without them."""


@dataclass(slots=True)
class TaskRunner:
    """Runs the agents of one domain on one task. A run that has finished is never played again."""

    domain: Domain
    task: Task
    caller: Caller
    graded_as: Task | None = None
    """The task as the grader sees it, if the agents are given another."""
    _grades: dict[str, Grade] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return self.domain.recipe

    async def play(self, sample: str, fork: Fork | None = None, keep_tape: bool = True) -> Played:
        """Run the agents once: from the start, or as a replay. The same `sample` draws the same seeds.

        Without `keep_tape` the run comes back with no steps, and takes no snapshots. A replay's steps
        then go to the journal, in the same batch as its ending.
        """
        scope = self.caller.scope
        key = digest(scope.code, self.task, sample, fork and (fork.step, fork.action), keep_tape)
        if (journalled := self.caller.journalled.get(key)) and (played := self._finished(journalled)):
            return played
        episode = self._episode(sample, key, fork)
        played = await self._play(episode, fork, keep_tape)
        if fork and not keep_tape and self.recipe.replay.branches:
            branch = pack_branch(episode.tape, fork.tape, fork.step)
            played = replace(played, branch=(name := branch_name(scope.name, key, branch)))
            self.caller.models.outbox.batch.branches.append((name, scope.name, scope.code, branch))
        if not played.run.error:
            row = {
                "run": to_rows(Run, [played.run])[0],
                "fork_step": played.fork_step,
                "live_calls": played.live_calls,
                "action": played.action and action_row(played.action),
                "branch": played.branch,
                "calls": episode.calls.to_row(),
                "models": self._identities(sorted(episode.models)),
                "routing": self.recipe.routing(self.domain.name),
            }
            self.caller.models.outbox.batch.episodes.append(
                (scope.name, key, scope.code, scope.version, to_bytes(row))
            )
        return played

    async def follow_tape(self, sample: str, run: Run, step: int) -> Run:
        """Fork a run and give it its own later replies. No model is called, and nothing is journalled."""
        fork = Fork(run.tape, step, run.tape[step].action, on_tape=True)
        episode = self._episode(sample, sample, fork)
        # A model's verdict would be a new draw, and would read only the answer.
        verdict = Grade(run.outcome == "success") if isinstance(self.domain.grader, RubricGrader) else None
        played = await self._play(episode, fork, keep_tape=False, verdict=verdict)
        return replace(played.run, tape=episode.tape)

    def _episode(self, sample: str, key: str, fork: Fork | None) -> Episode:
        episode = Episode(self.task, sample, key, self.caller, self.domain.rules, fork)
        episode.tools.timeout = self.domain.spec.timeout
        return episode

    def _finished(self, journalled: bytes) -> Played | None:
        """None if a model that the run called has changed since, or another would now be called."""
        row = from_bytes(journalled)
        if row["models"] != self._identities(list(row["models"])):
            return None
        routing = self.recipe.routing(self.domain.name)
        if row.get("routing", routing) != routing:
            return None
        if self.domain.team and not row["models"].keys() <= self.recipe.rollout_models(self.domain.name):
            return None
        action = action_of(row["action"]) if row["action"] else None
        run = from_rows(Run, [row["run"]])[0]
        calls = LiveCalls.from_row(row["calls"]) if "calls" in row else None
        return Played(run, row["fork_step"], row["live_calls"], action, row["branch"], calls)

    def _identities(self, names: Sequence[str]) -> dict[str, Any]:
        return {
            name: digest(self.recipe.models[name].identity) for name in names if name in self.recipe.models
        }

    async def _play(
        self, episode: Episode, fork: Fork | None, keep_tape: bool, verdict: Grade | None = None
    ) -> Played:
        answer = ""
        advice = self.task.question.removeprefix((self.graded_as or self.task).question)
        outcome: Outcome
        kind: ErrorKind | None = None
        try:
            async with self._prepared(episode, fork, keep_tape):
                try:
                    answer = without_thinking(await self.domain.play(episode, advice))
                except LimitReached as limit:
                    episode.check_played()
                    grade = Grade(False, str(limit))
                else:
                    episode.check_played()
                    grade = verdict or await self._grade(answer, episode)
            outcome, feedback = "success" if grade.passed else "failure", grade.feedback
        except RunError as error:
            outcome, feedback, kind = "error", error.detail, error.kind
        tape, at = episode.tape, episode.fork_step
        run_id = digest(episode.sample, [entry.action.content for entry in tape])
        run = Run(run_id, self.task.id, outcome, answer, tape if keep_tape else (), feedback, kind)
        action = (
            self.domain.matcher.moved(tape[at], fork.tape[fork.step]) if fork and at is not None else None
        )
        return Played(run, at, episode.live_calls, action, calls=episode.calls)

    @asynccontextmanager
    async def _prepared(self, episode: Episode, fork: Fork | None, keep_tape: bool) -> AsyncIterator[None]:
        """The episode keeps its turn and its environment until it has been graded."""
        domain = self.domain
        async with AsyncExitStack() as held:
            if gate := domain.gate(self.caller.models):
                await gate.acquire(self.caller.priority)
                held.callback(gate.release)
            # Wrapped tools that the reset, the environment or the grader call are no steps.
            attach_context(None)
            await domain.reset(self.task)
            if domain.environment:
                seconds = domain.spec.timeout + WORKSPACE_SECONDS * domain.spec.in_workspace
                opening = opened(domain.environment, TaskView.of(self.task), seconds)
                episode.tools.environment = environment = await held.enter_async_context(opening)
                episode.snapshots = Snapshots(
                    environment, self.caller.models.outbox, keep_tape, self.caller.scope.owner
                )
                await episode.snapshots.start(fork, domain.tools_on_tape, at_once=domain.team is not None)
            yield

    async def _grade(self, answer: str, episode: Episode) -> Grade:
        grader = self.domain.grader
        if grader.pure and answer in self._grades:
            return self._grades[answer]
        task, ask = self.graded_as or self.task, partial(self._ask, episode)
        grade = await grader.grade(Submission(task, answer, episode.environment, ask, episode.tools.timeout))
        return self._grades.setdefault(answer, grade) if grader.pure else grade

    async def _ask(self, episode: Episode, model: str, request: Request) -> str:
        """Each run's verdict is a draw of its own."""
        episode.models.add(model)
        return without_thinking((await self.caller.ask(model, request, ("grade", episode.sample))).text)
