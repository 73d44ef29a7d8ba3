"""An episode: every model call and tool call of one run goes through it, and onto its tape."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count

import orjson

from misstep.environments.opened import OpenEnvironment
from misstep.episodes.calls import LiveCalls, sampler_of
from misstep.episodes.history import with_own_fields, with_unused_ids
from misstep.episodes.matching import Matcher, renamed
from misstep.episodes.prefix import Fork, Prefix, Served
from misstep.episodes.rest_of_tape import RestOfTape
from misstep.episodes.snapshots import Snapshots
from misstep.models.caller import Alias, Caller
from misstep.models.replies import check_pauses
from misstep.models.tokens import check_growth
from misstep.records import Action, Encoding, Entry, Kind, Request, Role, Task
from misstep.records.errors import LimitReached, RunError
from misstep.records.ids import digest
from misstep.records.tape import MessagePool, Tape
from misstep.tools.base import Tool, ToolContext

_LIVE = Served(None)


@dataclass(frozen=True, slots=True)
class Rules:
    """What holds for every episode of a domain."""

    max_steps: int
    matcher: Matcher
    roles: Mapping[str, Role]


@dataclass(slots=True)
class Turn:
    """A step that has begun."""

    agent: str
    request: Request | None
    began: int
    role: Role
    taped: Entry | None = None
    entry: Entry | None = None
    key: str | None = None
    """Of a tool's result in the journal, if it may be served from there."""


class Episode:
    """One run of a system on one task. It serves a replay's prefix, and writes the tape."""

    def __init__(
        self, task: Task, sample: str, key: str, caller: Caller, rules: Rules, fork: Fork | None
    ) -> None:
        self.task, self.sample, self.caller, self.matcher = task, sample, caller, rules.matcher
        self.tools = ToolContext(task)
        self.snapshots: Snapshots | None = None
        self.system_env: object = None
        """What a user's system was given as `env`, if not the environment's own."""
        self.live_calls = 0
        self.calls = LiveCalls()
        self.models: set[str] = set()
        """Those that were asked, and not served from the tape."""
        self._key, self._rules, self._fork = key, rules, fork
        self._prefix = Prefix(fork, rules.matcher) if fork else None
        self._rest = RestOfTape(fork, rules.matcher) if fork and fork.on_tape else None
        self._pool = MessagePool()
        self._turns: list[Turn] = []
        self._fork_turn: Turn | None = None
        self._asked: Counter[tuple[str, str]] = Counter()
        self._clock = count()
        self._last_role: Role = "agent"
        self._unanswered: list[tuple[str, Role]] = []

    @property
    def tape(self) -> Tape:
        tape = self._entries()
        if tape and self.snapshots:
            tape[0] = replace(tape[0], opening_snapshot=self.snapshots.opening)
        return tuple(tape)

    @property
    def fork(self) -> Fork | None:
        return self._fork

    @property
    def fork_step(self) -> int | None:
        """Where the forked step stands on the new tape. Parallel calls can move it."""
        finished = [turn for turn in self._turns if turn.entry]
        return next((index for index, turn in enumerate(finished) if turn is self._fork_turn), None)

    @property
    def environment(self) -> OpenEnvironment | None:
        return self.tools.environment

    def native_tools(self, agent: str, model: str) -> bool:
        """A replay speaks the protocol of its tape, whatever today's server can do."""
        fork = self._fork
        for entry in fork.tape if fork else ():
            # An agent that had no tool may have been given one since.
            binds = entry.kind == "tool_call" or not (fork and fork.by_position)
            if entry.agent == agent and entry.request and binds:
                return bool(entry.request.options.tools)
        return self.caller.models.by_name[model].native_tools

    def taped_name(self, agent: str) -> str:
        return self._prefix.taped_name(agent) if self._prefix else agent

    async def reply(
        self,
        agent: str,
        model: str,
        request: Request,
        calls_tool: Callable[[str], object] | None = None,
        snapshot: str | None = None,
    ) -> Action:
        """One model call. `calls_tool` recognises a call in the text protocol."""
        role = self._rules.roles.get(agent, "agent")
        turn = await self.begin(agent, self.caller.with_sampling(model, request), role)
        if self._rest and turn.request and not turn.taped:
            turn.taped = self._rest.take(agent, turn.request)
        if turn.taped:
            action, seed = turn.taped.action, turn.taped.seed
        else:
            assert turn.request
            masked = self.matcher.mask(turn.request)
            self.live_calls += 1
            self.models.add(model)
            sample = (self.sample, agent, self._count(agent, masked.digest))
            alias = Alias(self._key, masked.digest, masked.values)
            sent = with_own_fields(turn.request, self._entries(), model, agent)
            reply = await self.caller.send(model, turn.request, sample, alias, sent)
            self.calls.add(
                sampler_of(model, turn.request.options), masked.digest, reply.action, reply.served_by
            )
            self._check_growth(turn.request, agent, model, reply.action)
            action, seed = renamed(reply.action, reply.changes), reply.seed
            if request.options.protocol != "chat":
                action = with_unused_ids(action, request)
        is_call = action.calls or (calls_tool and calls_tool(action.text))
        kind: Kind = "user" if role != "agent" else "tool_call" if is_call else "message"
        self._last_role = role
        self._unanswered += [(f"tool:{call.name}", role) for call in action.calls]
        self.end(turn, kind, action, model=model, seed=seed, snapshot=snapshot)
        return action

    async def count_tokens(self, model: str, request: Request) -> int:
        """Of the request as it would be sent. It is no step."""
        request = self.caller.with_sampling(model, request)
        return await self.caller.count_tokens(model, with_own_fields(request, self._entries(), model))

    async def use(self, name: str, tool: Tool | None, arguments: str) -> str:
        """One call of a team's tool. `tool` is None where the agent named a tool that it does not have."""
        uses_env, uses_state = (tool.uses_env, tool.uses_state) if tool else (False, False)
        turn = await self.begin_tool(name, arguments, has_effects=uses_env or uses_state)
        snapshots = self.snapshots if uses_env else None
        if snapshots and snapshots.restoring and turn.taped and turn.taped.request != turn.request:
            # The call names this run's own ids, which the other run's snapshots do not hold.
            await snapshots.run_from(self._snapshot_so_far(snapshots))
        if turn.taped and not (uses_state or (snapshots and not snapshots.restoring)):
            text, snapshot, diff = turn.taped.action.text, turn.taped.snapshot, turn.taped.diff
        else:
            text = self.checked(turn, await self._run(name, tool, arguments))
            snapshot, diff = (await snapshots.take(), await snapshots.diff()) if snapshots else (None, None)
        if self.snapshots and not uses_env:
            snapshot = self._snapshot_so_far(self.snapshots)
        self.end(turn, "tool_result", Action(text), snapshot=snapshot, diff=diff)
        return text

    def observe(self, agent: str, kind: Kind, text: str) -> None:
        """Record a step that happened out of the episode's reach."""
        self._turns.append(turn := Turn(agent, None, next(self._clock), self._caller_role(agent)))
        self.end(turn, kind, Action(text))

    async def begin_tool(self, name: str, arguments: str, has_effects: bool) -> Turn:
        """A result without effects on the episode's state is journalled, like a reply."""
        agent = f"tool:{name}"
        turn = await self.begin(agent, Request.for_tool(arguments), self._caller_role(agent))
        if not (turn.taped or has_effects or self._rest):
            key = digest(self._key, name, arguments, self._count(turn.agent, arguments))
            if journalled := self.caller.journalled.get(key):
                text, encoding = orjson.loads(journalled)
                turn.taped = Entry(turn.agent, "tool_result", Action(text), turn.request, encoding=encoding)
            else:
                turn.key = key
        return turn

    async def begin(self, agent: str, request: Request, role: Role) -> Turn:
        served = await self._prefix.serve(agent, request) if self._prefix else _LIVE
        if len(self._turns) >= self._rules.max_steps and not (served.entry or served.at_fork):
            raise LimitReached(f"The agents used up their {self._rules.max_steps} steps.")
        request = self._pool.shared(request, like=served.entry.request if served.entry else None)
        self._turns.append(turn := Turn(agent, request, next(self._clock), role, served.entry))
        if served.at_fork:
            self._fork_turn = turn
        return turn

    def checked(self, turn: Turn, result: str) -> str:
        """What the agent is told by a tool that has run. In the prefix, that must match the tape."""
        if (taped := turn.taped) is None:
            return result
        if taped.edited:
            return taped.action.text
        if self._fork and self._fork.by_position:
            return result
        if result == taped.action.text:
            return result
        # Masked before they are cut, since half of a key would not be recognised.
        before, now = self.matcher.masked(taped.action.text), self.matcher.masked(result)
        if before != now:
            raise RunError(
                "divergence",
                f"step {self._turns.index(turn)} ({turn.agent}) differs from the tape: "
                f"it returned {before[:110]!r} and now {now[:110]!r}",
            )
        return result

    def end(
        self,
        turn: Turn,
        kind: Kind,
        action: Action,
        *,
        model: str | None = None,
        seed: int | None = None,
        encoding: Encoding = "text",
        snapshot: str | None = None,
        diff: str | None = None,
    ) -> None:
        edited = turn.taped is not None and turn.taped.edited
        times = turn.began, next(self._clock)
        turn.entry = Entry(
            turn.agent,
            kind,
            action,
            turn.request,
            model,
            seed,
            *times,
            edited,
            encoding,
            turn.role,
            snapshot,
            diff=diff,
        )
        self._pool.add(action)
        if turn.key:
            row = (self.caller.scope.name, self._key, turn.key, orjson.dumps([action.text, encoding]))
            self.caller.models.outbox.batch.tool_results.append(row)

    def note_diff(self, diff: str | None) -> None:
        """For changes that were made out of the episode's reach. They count for the latest step."""
        if (
            diff
            and (turn := next((turn for turn in reversed(self._turns) if turn.entry), None))
            and turn.entry
        ):
            turn.entry = replace(turn.entry, diff=(turn.entry.diff or "") + diff)

    def check_played(self) -> None:
        """A replay that ended before its prefix did is evidence for nothing. Nor is a turn left paused."""
        check_pauses(self._entries())
        if self._prefix:
            self._prefix.check_played()

    def _entries(self) -> list[Entry]:
        return [turn.entry for turn in self._turns if turn.entry]

    def _check_growth(self, request: Request, agent: str, model: str, action: Action) -> None:
        if not (action.finish and self.caller.models.by_name[model].counts_prompt(action.finish)):
            return
        last = next((e for e in reversed(self._entries()) if (e.agent, e.model) == (agent, model)), None)
        if last and last.request and last.action.finish and not last.action.finish.estimated:
            check_growth(last.request, last.action.finish.prompt_tokens, request, action.finish.prompt_tokens)

    def _caller_role(self, tool: str) -> Role:
        """Another speaker may have had its turn between a call and its result."""
        for index in reversed(range(len(self._unanswered))):
            if self._unanswered[index][0] == tool:
                return self._unanswered.pop(index)[1]
        return self._last_role

    def _count(self, agent: str, request: str) -> int:
        self._asked[agent, request] += 1
        return self._asked[agent, request]

    def _snapshot_so_far(self, snapshots: Snapshots) -> str | None:
        """For a tool that leaves the environment alone: the state after the tool call before it."""
        earlier = (turn.entry for turn in reversed(self._turns) if turn.entry and not turn.entry.by_model)
        return next((entry.snapshot for entry in earlier), snapshots.opening)

    async def _run(self, name: str, tool: Tool | None, arguments: str) -> str:
        if tool is None:
            return f"Error: there is no tool named {name}."
        try:
            values = orjson.loads(arguments)
        except ValueError:
            values = None
        if not isinstance(values, dict):
            return "Error: the arguments must be a JSON object."
        return await tool.run(self.tools, values)
