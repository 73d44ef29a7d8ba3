"""The `team` section of a domain, and the bundled teams."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator
from ruamel.yaml import YAML

from misstep.recipe.base import KeyProblem, Positive, Section
from misstep.records.errors import suggest

# "tool:<name>" is how a tool's results are attributed, so an agent's name has no colon.
AgentName = Annotated[str, StringConstraints(pattern=r"^[^:\r\n]+$", max_length=64, strip_whitespace=True)]
STOP_WORD = "###STOP###"
_TEAM_SIZES = {
    "single": (1, 1, "exactly one agent"),
    "orchestrator": (2, None, "an orchestrator, then at least one worker"),
    "debate": (2, None, "at least two agents"),
    "review": (2, None, "a writer first and a reviewer last"),
    "conversation": (2, 2, "exactly two agents: the agent, then the simulated user"),
}


class Example(Section):
    input: str
    """A message to the agent."""
    reply: str
    """The reply that it should give."""


class AgentSpec(Section):
    name: AgentName
    """The name on its steps."""
    prompt: str
    """Its system message."""
    model: str | None = None
    """By default, the team's."""
    tools: tuple[str, ...] = ()
    """Bundled tools, or `module:function`."""
    turns: Positive = 8
    """Replies each time it acts. If the last is still a call, the result passes to the next agent, and an
    agent who must answer has failed."""
    max_tokens: Positive | None = None
    """Per reply. It does not limit a reasoning model."""
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Texts that end a reply. They are not sent with native tools."""
    examples: tuple[Example, ...] = ()
    """Worked examples, shown as earlier turns."""


class TeamSpec(Section):
    topology: Literal["chain", "single", "orchestrator", "debate", "review", "conversation", "relay"] = (
        "chain"
    )
    """How the agents take turns."""
    model: str | None = None
    """The model of each agent that names none."""
    rounds: Positive = 3
    """The most rounds of an orchestrator, a debate, a review or a conversation."""
    test: str | None = None
    """The tool that a `review` runs on each draft."""
    stop_word: Annotated[str, StringConstraints(min_length=1, strip_whitespace=True)] = STOP_WORD
    """The text with which a simulated user ends a conversation."""
    instructions_after: Annotated[str, Field(min_length=1)] | None = None
    """The simulated user reads only what follows this text in the question."""
    agents: Annotated[tuple[AgentSpec, ...], Field(min_length=1)]
    """The agents, in order."""

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [agent.name for agent in self.agents]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise KeyProblem(f"two agents are named {name!r}; rename one", "agents", index, "name")
        return self

    @model_validator(mode="after")
    def _fits_topology(self) -> Self:
        size = len(self.agents)
        least, most, wanted = _TEAM_SIZES.get(self.topology, (1, None, ""))
        if not least <= size <= (most or size):
            raise KeyProblem(f"the {self.topology} topology needs {wanted}", "agents")
        if self.test and self.topology != "review":
            raise KeyProblem("applies only to the review topology", "test")
        if not self.user:
            keys = ("stop_word", "instructions_after")
            self._refuse_changed(keys, "applies only to the conversation topology")
        if self.user and any(stop in self.stop_word for stop in self.agents[1].stop):
            raise KeyProblem("would cut the stop word out of the user's replies", "agents", 1, "stop")
        return self

    @property
    def user(self) -> str | None:
        """The name of a conversation's simulated user."""
        return self.agents[1].name if self.topology == "conversation" else None


def bundled_teams() -> dict[str, Path]:
    """Each team's file, which lies with the tasks and tools that it was written for."""
    found = (Path(__file__).parents[1] / "worlds").glob("*/*.team.yaml")
    return dict(sorted((file.name.removesuffix(".team.yaml"), file) for file in found))


def expand_team(team: Any) -> Any:
    """Turn `math` or `{bundled: math, model: big}` into the whole team, which is what a release records."""
    if isinstance(team, str):
        team = {"bundled": team}
    if not isinstance(team, dict) or "bundled" not in team:
        return team
    name = str(team["bundled"])
    if name not in bundled_teams():
        raise ValueError(f"there is no bundled team {name!r}. {suggest(name, bundled_teams())}")
    text = bundled_teams()[name].read_text(encoding="utf-8")
    bundled = YAML(typ="safe").load(text)
    changes = {key: value for key, value in team.items() if key != "bundled"}
    if "user_model" in changes:
        if bundled.get("topology") != "conversation" or "agents" in changes:
            raise KeyProblem("applies only to the simulated user of a bundled conversation", "user_model")
        bundled["agents"][1]["model"] = changes.pop("user_model")
    return bundled | changes
