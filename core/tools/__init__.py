"""Tools that agents may call. To add one, write a file beside the others and list it here."""

import pkgutil
from collections.abc import Sequence

from misstep.errors import InputError, suggest
from misstep.references import is_reference
from misstep.tools.base import TaskView, Tool, Workspace

__all__ = ["TOOLS", "TaskView", "Tool", "Workspace", "make_tools"]

# Each is imported on first use, and is a Tool or a tuple of them.
TOOLS = {
    "calculator": "misstep.tools.calculator:CALCULATOR",
    "python": "misstep.tools.code:PYTHON",
    "run_examples": "misstep.tools.code:RUN_EXAMPLES",
    "search": "misstep.tools.search:SEARCH",
    "read": "misstep.tools.search:READ",
    "support": "misstep.tools.support:SUPPORT",
}


def make_tools(names: Sequence[str]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    origins: dict[str, str] = {}
    for name in dict.fromkeys(names):
        for tool in _tools_named(name):
            if tool.name in tools:
                raise InputError(
                    f"{origins[tool.name]!r} and {name!r} both give a tool called {tool.name!r}. "
                    "Rename or remove one."
                )
            tools[tool.name], origins[tool.name] = tool, name
    return list(tools.values())


def _tools_named(name: str) -> tuple[Tool, ...]:
    if is_reference(name):
        from misstep.tools.own import own_tool

        return (own_tool(name),)
    if name not in TOOLS:
        raise InputError(
            f"There is no tool {name!r}. {suggest(name, TOOLS)} Name your own as module:function."
        )
    found: Tool | tuple[Tool, ...] = pkgutil.resolve_name(TOOLS[name])
    return (found,) if isinstance(found, Tool) else found
