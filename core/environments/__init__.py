"""Environments: the state that one episode acts on. Each is a function from a task to a context manager."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
