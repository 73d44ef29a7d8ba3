"""Recipes for work that labels nothing, so that only the models that it calls need be up."""

from collections.abc import Mapping

from misstep.recipe.domains import DomainSpec
from misstep.recipe.labelling import InjectSpec
from misstep.recipe.recipe import Recipe


def only_agents(recipe: Recipe, domains: Mapping[str, DomainSpec]) -> Recipe:
    """The recipe with these domains, and with no faults, judges, repairs or explainer."""
    replay = {"repairs": (), "tracer": None, "explainer": False, "branches": False}
    return recipe.model_copy(
        update={
            "domains": {name: spec.model_copy(update={"faults": ()}) for name, spec in domains.items()},
            "inject": InjectSpec(faults=()),
            "judges": recipe.judges.model_copy(update={"models": ()}),
            "replay": recipe.replay.model_copy(update=replay),
        }
    )


def idle_domain(model: str) -> DomainSpec:
    """Every job belongs to a domain. This one is never played."""
    team = {"model": model, "agents": [{"name": "idle", "prompt": "idle"}]}
    return DomainSpec.model_validate(
        {"tasks": {"generator": "word_problems"}, "grader": "exact", "team": team}
    )
