"""Serves a replay's first steps from the tape."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from misstep.episodes.matching import Matcher, renamed
from misstep.records import Action, Entry, Request
from misstep.records.errors import RunError

# How long a branch that races ahead is held back, to keep the steps in order. It may itself be holding
# up the forked step, with a lock or by blocking its event loop, so then it goes on.
MAX_WAIT = 5.0


@dataclass(frozen=True, slots=True)
class Fork:
    """Where a replay leaves the tape."""

    tape: tuple[Entry, ...]
    step: int
    action: Action | None
    """What happens at that step. None asks the agent again."""
    by_position: bool = False
    """For agents whose prompts, models or tools may have changed since: requests need not match the tape."""
    on_tape: bool = False
    """Whether the replies after the fork come from the tape too. The tools still run."""


@dataclass(frozen=True, slots=True)
class Served:
    entry: Entry | None
    """The step as it is to be played. None if it is to run live."""
    at_fork: bool = False


class Prefix:
    """The prefix of step k is every call that finished before k began. Calls are matched per agent."""

    def __init__(self, fork: Fork, matcher: Matcher) -> None:
        self._fork, self._matcher = fork, matcher
        began = fork.tape[fork.step].began
        self._due: dict[int, Entry] = {}
        self._later: dict[int, Entry] = {}
        for index, entry in enumerate(fork.tape):
            if entry.request is None:
                continue
            if entry.ended < began or index == fork.step:
                self._due[index] = entry
            else:
                self._later[index] = entry
        self._reached = False
        self._released, self._played = asyncio.Event(), asyncio.Event()
        self._diverged: RunError | None = None
        self._unmatched: dict[str, Request] = {}
        self._names: dict[str, str] = {}

    def taped_name(self, agent: str) -> str:
        """For a name that was made from a prompt. A new one stands for the next agent yet to speak."""
        if not self._fork.by_position or any(entry.agent == agent for entry in self._fork.tape):
            return self._names.setdefault(agent, agent)
        waiting = (e.agent for e in self._due.values() if e.by_model and e.agent not in self._names.values())
        return self._names.setdefault(agent, next(waiting, agent))

    async def serve(self, agent: str, request: Request) -> Served:
        found = self._find(self._due, agent, request)
        if found:
            return await self._serve_due(*found)
        if not self._reached and not self._find(self._later, agent, request):
            # Until something has run live, even a branch that races ahead must be somewhere on the tape.
            if not self._released.is_set() or self._due_of(agent):
                self._diverged = self._diverged or self._divergence(agent, request)
                self._released.set()
        elif not self._released.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), MAX_WAIT)
            self._released.set()
        if self._diverged:
            raise self._diverged
        self._unmatched.setdefault(agent, request)
        return Served(None)

    async def _serve_due(self, index: int, changes: dict[str, str]) -> Served:
        served = self._take(index, changes)
        if not self._due:
            self._played.set()
        elif index == self._fork.step and self._fork.by_position:
            # An agent that has gone shows here, before the model is asked anything.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._played.wait(), MAX_WAIT)
            self.check_played()
        return served

    def check_played(self) -> None:
        for index, entry in self._due.items():
            if request := self._unmatched.get(entry.agent):
                raise self._divergence(entry.agent, request)
            raise RunError("divergence", f"step {index} ({entry.agent}) never came: the run ended without it")

    def _due_of(self, agent: str) -> list[int]:
        return [index for index, entry in self._due.items() if entry.agent == agent]

    def _find(
        self, among: dict[int, Entry], agent: str, request: Request
    ) -> tuple[int, dict[str, str]] | None:
        """The step that a request repeats, and what each of its ids has become."""
        for index, entry in among.items():
            if entry.agent == agent and entry.request == request:
                return index, {}
        own = {index: e.request for index, e in among.items() if e.agent == agent and e.request}
        for index, taped in own.items():
            changes = self._matcher.alike(taped, request)
            if changes is not None:
                return index, changes
        if own and self._fork.by_position:
            first = min(own)
            return first, self._matcher.renamings(own[first], request)
        return None

    def _take(self, index: int, changes: dict[str, str]) -> Served:
        entry = self._due.pop(index)
        at_fork = index == self._fork.step
        if at_fork:
            self._reached = True
            self._released.set()
            if self._fork.action is None:
                return Served(None, True)
            if self._fork.action != entry.action:
                entry = replace(entry, action=self._fork.action, edited=True)
        if changes:
            entry = replace(entry, action=renamed(entry.action, changes))
        return Served(entry, at_fork)

    def _divergence(self, agent: str, request: Request) -> RunError:
        own = self._due_of(agent)
        index = min(own or self._due, default=self._fork.step)
        entry = self._fork.tape[index]
        if self._fork.by_position:
            return RunError("divergence", f"step {index} is by {entry.agent}, and now {agent} acts instead")
        how = self._matcher.difference(entry.request or Request(()), request)
        if not own:
            how = f"{agent} acted instead, and {how}"
        return RunError("divergence", f"step {index} ({entry.agent}) differs from the tape: {how}")
