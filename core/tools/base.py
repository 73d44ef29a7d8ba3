"""What a tool is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from misstep.environments.opened import OpenEnvironment
from misstep.records import Task


@dataclass(slots=True)
class ToolContext:
    """What the tools of one episode share. Every episode, a replay too, starts with an empty `state`."""

    task: Task
    state: dict[str, Any] = field(default_factory=dict)
    environment: OpenEnvironment | None = None
    timeout: float = 600
    """Seconds for one call of a user's own tool."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema of type object."""
    run: Callable[[ToolContext, dict[str, Any]], Awaitable[str]]
    """Answers an agent's mistake with text that starts "Error:". Raises RunError if the tool broke."""
    uses_state: bool = False
    """In a replay's prefix such a tool runs again, and must match the tape."""
    uses_env: bool = False
    """Such a tool runs again too, unless the environment is restored from a snapshot."""
    needs: str | None = None
    """The bundled environment that the tool is written for."""
    check: Callable[[], None] | None = None
    """Raises InputError if the tool cannot work on this machine."""
