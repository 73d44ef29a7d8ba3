"""The recipe with which a release's labels can be run again.

A release may come from anyone. So it cannot name code to import, a file to read, a server to send a key
to, or a command to start: those come only from the user's own recipe or flags.
"""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from misstep.recipe.domains import DomainSpec
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.load import load_recipe
from misstep.recipe.models import ModelSpec, is_loopback
from misstep.recipe.recipe import Recipe
from misstep.recipe.user_code import search_in
from misstep.records.errors import InputError
from misstep.release.release import Release
from misstep.storage.secret_file import marks_beside
from misstep.storage.state import State

S = TypeVar("S", Recipe, ModelSpec)
# The tape holds these as they were sent, so another value would only make every replay diverge.
_SAMPLING = {"temperature", "top_p", "max_tokens", "extra", "drop", "protocol"}


def rerun_recipe(release: Release, own: Path | None, url: str | None, key_variable: str | None) -> Recipe:
    stored = release.manifest.recipe
    only_agents: dict[str, Any] = {
        "judges": {"models": []},
        "inject": {"faults": []},
        "budget": {},
        "ray": {},
        "review": None,
    }
    only_arms: dict[str, Any] = {"repairs": [], "tracer": None, "explainer": False, "branches": False}
    recipe = _validated(Recipe, stored | only_agents | {"replay": stored["replay"] | only_arms})
    users = load_recipe(own) if own else None
    trusted = {name for domain in (users.domains.values() if users else ()) for name in domain.own_code}
    for name, domain in recipe.domains.items():
        if needed := [reference for reference in domain.own_code if reference not in trusted]:
            raise InputError(
                f"The domain {name} runs {', '.join(needed)}. Pass a recipe that names it: --recipe."
            )
    domains = {
        name: _with_own_command(name, _with_own_files(name, domain, users), users)
        for name, domain in recipe.domains.items()
    }
    if own:
        search_in(own.resolve().parent)
    models = dict(recipe.models)
    for name in recipe.used_models:
        sampling = models[name].model_dump(include=_SAMPLING)
        if url:
            served = {
                "engine": "endpoint",
                "model": models[name].model,
                "url": url,
                "api_key_env": key_variable,
            }
            models[name] = _validated(ModelSpec, served | sampling)
        elif users and name in users.models:
            models[name] = users.models[name].model_copy(update=sampling)
        elif models[name].engine == "vllm" or not is_loopback(models[name].url or "http://localhost"):
            raise InputError(f"Say where {models[name].model} is served, with --url or --recipe.")
        elif key_variable:
            models[name] = models[name].model_copy(update={"api_key_env": key_variable})
    recipe = recipe.model_copy(
        update={"models": models, "domains": domains} | ({"ray": users.ray} if users else {})
    )
    # With --url the user's own models are not called, and their keys are no less secret.
    return recipe.with_key_variables(users.key_variables if users else ()).with_marks(
        marks_beside(release.path)
    )


def recipe_beside(release: Release) -> Path | None:
    """The last recipe of the release's output folder, if this machine has it at that very path."""
    out = release.path.parent.parent
    state = State.read(out)
    path = state.recipe_for(out)
    if path and path == state.recipe == path.resolve() and path.is_file():
        return path
    return None


def stored_models(release: Release, users: Recipe, used_by: Recipe | None = None) -> dict[str, ModelSpec]:
    """The release's models with their own sampling, where the user's recipe says that they are served.

    Only those that `used_by` calls need to be reachable.
    """
    models = {}
    for name, stored in release.manifest.recipe["models"].items():
        spec, named = _validated(ModelSpec, stored), users.models.get(name)
        own = next(
            (each for each in [named, *users.models.values()] if each and each.public_name == spec.model),
            None,
        )
        if own:
            spec = own.model_copy(update=spec.model_dump(include=_SAMPLING | {"tool_calls"}))
        elif spec.url and is_loopback(spec.url):
            # A key goes only to the server that the user's recipe sends it to.
            key = named.api_key_env if named and named.url == spec.url else None
            spec = spec.model_copy(update={"api_key_env": key})
        elif spec.engine != "local" and name in (used_by or users).used_models:
            raise InputError(
                f"The release's model {spec.model} is not in the recipe. Add it to `models`, so that the old "
                "recipe can be run too, or pass that recipe: --old."
            )
        models[name] = spec
    return models


def _with_own_command(name: str, domain: DomainSpec, users: Recipe | None) -> DomainSpec:
    if not domain.command:
        return domain
    if not (own := users.domains[name].command if users and name in users.domains else None):
        raise InputError(
            f"The domain {name} runs a command. Pass a recipe whose domain {name} has one: --recipe."
        )
    return domain.model_copy(update={"command": own})


def _with_own_files(name: str, domain: DomainSpec, users: Recipe | None) -> DomainSpec:
    mine = users.domains.get(name) if users else None
    own, domain = mine.environment if mine else None, domain.model_copy(update={"faults": ()})
    if domain.tasks and (domain.in_workspace or domain.tasks.harbor):
        harbor = mine.tasks.harbor if mine and mine.tasks else None
        if bool(harbor) != bool(domain.tasks.harbor) or not (harbor or (mine and mine.in_workspace)):
            raise InputError(f"The domain {name} runs in workspaces. Pass its recipe: --recipe.")
        tasks = domain.tasks.model_copy(update={"harbor": harbor})
        return domain.model_copy(
            update={"tasks": tasks, "environment": own or EnvironmentSpec(kind="workspace")}
        )
    if not (domain.environment and domain.environment.path):
        return domain
    if own is None or own.kind != domain.environment.kind:
        raise InputError(f"The domain {name} reads {domain.environment.path}. Pass its recipe: --recipe.")
    return domain.model_copy(update={"environment": own})


def _validated(section: type[S], data: dict[str, Any]) -> S:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"Cannot use {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
