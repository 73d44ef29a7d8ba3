"""The `domains` section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from misstep.recipe.base import KeyProblem, Number, Positive, Section, as_list, short_for
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.tasks import GraderSpec, TaskSource, TraceSource
from misstep.recipe.teams import TeamSpec, expand_team
from misstep.recipe.user_code import is_reference
from misstep.records import Role

Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
_AGENT_KEYS = ("team", "system", "command")
_SYSTEM_KEYS = ("tools", "reset", "failure_on", "model_names")
_EPISODE_KEYS = ("parallel", "ignore")


def _as_paths(value: Any) -> Any:
    if isinstance(value, str | list):
        return {"paths": as_list(value)}
    return value


def _as_arguments(value: Any) -> Any:
    if value is not None and not (isinstance(value, list | tuple) and value and value[0] != ""):
        raise ValueError("expected the program and its arguments as a list, such as [node, agent.js]")
    if any("\0" in str(argument) for argument in value or ()):
        raise ValueError("an argument cannot hold a NUL character")
    return value


class DomainSpec(Section):
    tasks: TaskSource | None = None
    traces: Annotated[TraceSource | None, BeforeValidator(_as_paths)] = None
    grader: Annotated[GraderSpec | None, short_for("name")] = None
    rollouts: Annotated[Positive, Field(le=1000)] = 3
    max_steps: Positive = 60
    team: Annotated[TeamSpec | None, BeforeValidator(expand_team)] = None
    system: Reference | None = None
    command: Annotated[tuple[str, ...] | None, BeforeValidator(_as_arguments)] = None
    environment: Annotated[EnvironmentSpec | None, short_for("kind")] = None
    faults: tuple[str, ...] = ()
    """For this domain alone, beside `inject.faults`."""
    roles: dict[str, Role] = Field(default_factory=dict)
    depends_on: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(as_list)] = ()
    model_names: dict[str, str] = Field(default_factory=dict)
    """The recipe's model for each name that a system asks for. A name may hold `*`."""
    tools: Literal["live", "taped"] | None = None
    reset: Reference | None = None
    parallel: Positive | None = None
    ignore: tuple[str, ...] = ()
    failure_on: tuple[str, ...] = ("MaxTurnsExceeded", "GraphRecursionError")
    timeout: Annotated[Number, Field(gt=0)] = 600

    @field_validator("ignore")
    @classmethod
    def _patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(f"x|(?:{pattern})")
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error.msg}") from error
        return patterns

    @model_validator(mode="after")
    def _one_kind_of_agents(self) -> Self:
        if self.traces:
            played = ("tasks", "grader", *_AGENT_KEYS, "environment", "roles")
            self._refuse_changed(played, "does not go with `traces`, whose runs are already made")
        given = [key for key in _AGENT_KEYS if getattr(self, key)]
        if len(given) > 1:
            raise KeyProblem(f"give a `{given[0]}` or a `{given[1]}`, not both", given[1])
        if self.system and not self.tools:
            raise KeyProblem(
                "a replay runs your function again, and your tools with it, side effects and all. Add "
                "`tools: live` to allow that (or if there are none), or wrap them with @misstep.tool and "
                "add `tools: taped` to serve the prefix from the tape",
                "system",
            )
        return self

    @model_validator(mode="after")
    def _keys_of_own_agents(self) -> Self:
        if self.has_own_agents:
            return self
        problem = "applies only with `system` or `command`; a team's tools go under each agent"
        self._refuse_changed(_SYSTEM_KEYS, problem)
        if not (self.environment or (self.tasks and self.tasks.harbor)):
            self._refuse_changed(_EPISODE_KEYS, "applies only with `system`, `command` or `environment`")
        return self

    @model_validator(mode="after")
    def _fits_command(self) -> Self:
        if self.command and not self.tools:
            raise KeyProblem(
                "a replay runs your program again, and its tools with it, side effects and all. Add "
                "`tools: live` to allow that (or if there are none)",
                "command",
            )
        if self.command and self.tools == "taped":
            raise KeyProblem("a `command` runs its own tools, which cannot be taped. Use `live`", "tools")
        if self.command:
            problem = "applies only with `system`; a command that crashes is an error"
            self._refuse_changed(["failure_on"], problem)
        return self

    @model_validator(mode="after")
    def _user_stays_user(self) -> Self:
        user = self.team and self.team.user
        if user and self.roles.get(user, "user") != "user":
            raise KeyProblem("the second speaker of a conversation is always a `user`", "roles", user)
        return self

    @model_validator(mode="after")
    def _fits_workspace(self) -> Self:
        harbor, spec = self.tasks and self.tasks.harbor, self.environment
        if spec is None:
            return self
        if harbor and spec.kind != "workspace":
            raise KeyProblem("Harbor tasks run in `environment: workspace`", "environment")
        for key in ("path", "image"):
            if harbor and getattr(spec, key):
                raise KeyProblem("does not go with Harbor tasks, which have their own", "environment", key)
        if self.command and spec.runtime != "bubblewrap":
            raise KeyProblem(
                "a `command` runs only in `runtime: bubblewrap`. Use a `system` that calls `env`", "command"
            )
        return self

    @property
    def in_workspace(self) -> bool:
        return self.environment is not None and self.environment.kind == "workspace"

    @property
    def has_own_agents(self) -> bool:
        """Whether its agents are the user's function or program, which calls the gateway."""
        return bool(self.system or self.command)

    @property
    def all_roles(self) -> dict[str, Role]:
        """`roles`, and the one that a conversation implies."""
        roles = dict(self.roles)
        if self.team and self.team.user:
            roles[self.team.user] = "user"
        return roles

    @property
    def own_code(self) -> list[str]:
        """Every `module:function` that this domain runs."""
        names = [self.system, self.reset]
        if self.grader:
            names.append(self.grader.name)
        if self.environment:
            names.append(self.environment.kind)
        if self.team:
            names += [self.team.test, *(tool for agent in self.team.agents for tool in agent.tools)]
        return [name for name in names if name and is_reference(name)]

    @property
    def needs_answers(self) -> bool:
        """Whether the grader is sure to read a gold answer."""
        return not (
            self.grader and (is_reference(self.grader.name) or self.grader.name in ("rubric", "harbor"))
        )

    @property
    def max_parallel(self) -> int | None:
        """A reset acts on state that all episodes share, so by default they then run one at a time."""
        if self.reset and not self.parallel:
            return 1
        return self.parallel
