"""The one rule for stored work: it counts while its settings and the content of its inputs are the same.

An episode, one task's records from a stage, and a landed partition are each stored with their fingerprint.
They differ only in their inputs. Where and how fast a model is served is in no fingerprint.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from misstep.environments.workspace.files import Reader
from misstep.recipe.dependencies import code_digest, command_digest, files_digest
from misstep.recipe.domains import DomainSpec
from misstep.recipe.recipe import Recipe
from misstep.records.errors import InputError, at_key
from misstep.records.ids import digest

if TYPE_CHECKING:
    from misstep.labelling.stages.base import Stage

_NOT_PLAYED = {"tasks", "traces", "rollouts", "parallel", "timeout", "depends_on", "faults"}


def fingerprint(settings: str, inputs: Iterable[str]) -> str:
    """`inputs` has a hash of each thing that the work was made from."""
    return digest(settings, list(inputs))


def episode_settings(recipe: Recipe, domain: str, code: str, called: Iterable[str]) -> str:
    """An episode depends only on the models that it called, and on how its calls were given to them."""
    usable = recipe.rollout_models(domain)
    models = {name: digest(recipe.models[name].identity) for name in called if name in usable}
    return digest(code, models, recipe.routing(domain))


def stage_settings(recipe: Recipe, domain: str, stage: "Stage", code: str, faults: str) -> str:
    """`code` is from `code_of`, and `faults` is a hash of the user's own faults."""
    parts = [stage.version, stage.settings(recipe, domain)]
    if stage.plays:
        parts.append(episode_settings(recipe, domain, code, recipe.rollout_models(domain)))
    if stage.name == "injections":
        parts.append(faults)
    return digest(*parts)


def code_of(spec: DomainSpec, folder: Path, path: str, name: str) -> str:
    """Changes with all that decides how the domain's episodes go, but for its models."""
    with at_key(path, f"domains.{name}"):
        files = _workspace_files(spec, folder)
    with at_key(path, f"domains.{name}.depends_on"):
        code = _settings_and_modules(spec, folder)
    if files:
        code = digest(code, files)
    if spec.command:
        with at_key(path, f"domains.{name}.command"):
            code = digest(code, command_digest(spec.command, folder))
    return code


def _settings_and_modules(spec: DomainSpec, folder: Path) -> str:
    """A file counts by its content, and not by its path."""
    played = spec.model_dump(exclude=_NOT_PLAYED, exclude_defaults=True)
    for key in ("path", "mounts", "overlay"):
        played.get("environment", {}).pop(key, None)
    files = [*spec.depends_on]
    if spec.environment and spec.environment.path and not spec.in_workspace:
        files.append(spec.environment.path)
    return digest(played, code_digest(spec.own_code, folder), files_digest(files, folder))


def _workspace_files(spec: DomainSpec, folder: Path) -> str | None:
    """All that a workspace is given counts: hidden files, links and the right to execute too."""
    if not (spec.in_workspace and spec.environment and spec.environment.path):
        return None
    path = folder / Path(spec.environment.path).expanduser()
    if folder.resolve().is_relative_to(path.resolve()):
        raise InputError(f"environment.path: {path} holds the recipe. Name a folder below it.")
    try:
        tree = Reader(path).read(lambda name, block: None)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
    return digest([ascii((p, kind, mode & 0o100, data)) for p, (kind, mode, _, data) in sorted(tree.items())])
