"""Reads the `state.json` of formats 1 and 2."""

import os
from pathlib import Path
from typing import Any


def with_folder(state: dict[str, Any], out: Path) -> dict[str, Any]:
    """It does not say where the folder was. That is taken to be here, unless the project looks copied."""
    if state.get("folder") or not state.get("recipe"):
        return state
    recipe, out = Path(state["recipe"]), out.resolve()
    if _nearest_namesake(recipe, out) != recipe:
        return state
    return state | {"folder": out}


def _nearest_namesake(recipe: Path, out: Path) -> Path:
    """The file nearest to `out` whose path ends as the recipe's does. A copied project has its own."""
    endings = [recipe.relative_to(parent) for parent in recipe.parents]
    for folder in (out, *out.parents):
        found = [folder / ending for ending in endings if os.path.isfile(folder / ending)]  # noqa: PTH113
        if recipe in found:
            return recipe
        if found:
            return found[0]
    return recipe
