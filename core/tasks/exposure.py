"""Checks that no workspace of a recipe shows the answers of any of its domains."""

from contextlib import ExitStack
from pathlib import Path

from misstep.environments.workspace.exposure import (
    BUILDS,
    TESTS,
    harbor_folders,
    private_files,
    real_path,
    require_hidden,
)
from misstep.recipe.domains import DomainSpec
from misstep.recipe.recipe import Recipe
from misstep.records.errors import InputError
from misstep.tasks.paths import find_file
from misstep.tasks.presets import preset_named


def check_recipe(recipe: Recipe, file: Path | None, folder: Path, out: Path | None) -> None:
    """No workspace may show a private file of any domain. `folder` is the recipe's."""
    workspaces = {name: spec for name, spec in recipe.domains.items() if spec.in_workspace}
    if not workspaces:
        return
    private: dict[Path, str] = {}
    for spec in recipe.domains.values():
        private |= private_files(spec, folder, task_file(spec, folder))
    if recipe.review:
        for written in recipe.review.paths:
            private[real_path(folder, written)] = "the review of earlier runs"
    if file:
        private[file.resolve()] = "the recipe"
    if out:
        private[out.resolve()] = BUILDS
    # A task that shows its own tests is set aside, and stops no other: see `task_exposure`.
    beyond_tasks = {path: what for path, what in private.items() if what != TESTS}
    for name, spec in workspaces.items():
        environment = spec.environment
        assert environment
        for task in harbor_folders(spec, folder):
            require_hidden(f"domains.{name}: tasks.harbor", task / "environment", beyond_tasks)
        if environment.path:
            require_hidden(f"domains.{name}: environment.path", real_path(folder, environment.path), private)
        for mount in environment.mounts:
            require_hidden(f"domains.{name}: environment.mounts", real_path(folder, mount), private)


def task_file(domain: DomainSpec, folder: Path) -> Path | None:
    """The file on this machine that holds the domain's tasks, if there is one."""
    source = domain.tasks
    if not (source and source.path):
        return None
    written = source.path.removeprefix("file://")
    if "://" in written:
        return None
    preset = preset_named(source.preset) if source.preset else None
    try:
        with ExitStack() as held:
            return find_file(written, folder, preset, held).resolve()
    except InputError:
        return None  # A worker on another machine may lack the file.
