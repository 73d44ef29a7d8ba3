"""Bundled teams. A topology is an async function of a `Table` that returns the team's answer."""

from collections.abc import Awaitable, Callable

from misstep.agents.chain import chain
from misstep.agents.debate import debate
from misstep.agents.orchestrator import orchestrator
from misstep.agents.review import review
from misstep.agents.table import Table, Team
from misstep.recipe.teams import TeamSpec
from misstep.tape.episode import Episode

System = Callable[[Episode], Awaitable[str]]
TOPOLOGIES: dict[str, Callable[[Table], Awaitable[str]]] = {
    "chain": chain,
    "single": chain,
    "orchestrator": orchestrator,
    "debate": debate,
    "review": review,
}


def team_system(spec: TeamSpec, default_model: str) -> System:
    team = Team(spec, default_model)
    return lambda episode: TOPOLOGIES[spec.topology](Table(team, episode))
