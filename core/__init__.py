"""Misstep builds datasets of agent failures whose labels are confirmed by replay.

The names here are the ones that a user's own module needs. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from misstep.gateway.taped import tool
    from misstep.graders.base import Grade
    from misstep.inject.fault import Edit, Instruct, Rewrite, Site, fault
    from misstep.records import Step, Task
    from misstep.tools.base import TaskView

__all__ = ["Edit", "Grade", "Instruct", "Rewrite", "Site", "Step", "Task", "TaskView", "fault", "tool"]
_HOMES = {
    "gateway.taped": ("tool",),
    "graders.base": ("Grade",),
    "inject.fault": ("Edit", "Instruct", "Rewrite", "Site", "fault"),
    "records": ("Step", "Task"),
    "tools.base": ("TaskView",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"misstep.{module}"), name)
    raise AttributeError(f"module 'misstep' has no attribute {name!r}")
