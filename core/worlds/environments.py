"""Makes the environment that a recipe names: a bundled one, or the user's own."""

import inspect
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from misstep.environments import Environment
from misstep.recipe.domains import DomainSpec
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.user_code import Load, is_reference, load_function, load_reference


def make_environment(
    spec: EnvironmentSpec, folder: Path, domain: DomainSpec | None = None, load: Load = load_reference
) -> Environment:
    """`folder` is the recipe's."""
    if spec.kind == "workspace" and domain:
        from misstep.environments.workspace.environment import Workspaces
        from misstep.tasks.exposure import task_file

        workspaces = Workspaces(domain, folder, task_file(domain, folder))
        return Environment(spec.kind, workspaces.open, workspaces.check, workspaces)
    if is_reference(spec.kind):
        function = load_function(spec.kind, "task", load=load)
        if inspect.isgeneratorfunction(function):
            function = contextmanager(function)
        elif inspect.isasyncgenfunction(function):
            function = asynccontextmanager(function)
        return Environment(spec.kind, function)
    if spec.kind == "shop":
        from misstep.worlds.shop.database import shop_of

        return Environment(spec.kind, shop_of)
    from misstep.environments.databases import Databases

    databases = Databases(spec, folder)
    return Environment(spec.kind, databases.open, databases.check)
