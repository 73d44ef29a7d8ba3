"""Environments: the state that one episode acts on. Each is a function from a task to a context manager."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from misstep.recipe.domains import DomainSpec
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.user_code import Load, is_reference, load_function, load_reference
from misstep.records import Task, TaskView

if TYPE_CHECKING:
    from misstep.environments.workspace.environment import Workspaces


@dataclass(frozen=True, slots=True)
class Environment:
    name: str
    open: Callable[[TaskView], Any]
    """Gives a sync or async context manager. What that yields is `env`."""
    check: Callable[[Sequence[Task]], None] = lambda tasks: None
    """Raises InputError, before any work is spent, if it cannot be opened for these tasks."""
    workspaces: "Workspaces | None" = None


def make_environment(
    spec: EnvironmentSpec, folder: Path, domain: DomainSpec | None = None, load: Load = load_reference
) -> Environment:
    """`folder` is the recipe's."""
    if spec.kind == "workspace" and domain:
        from misstep.environments.workspace.environment import Workspaces

        workspaces = Workspaces(domain, folder)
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
    from misstep.environments.sqlite import Databases

    databases = Databases(spec, folder)
    return Environment(spec.kind, databases.open, databases.check)
