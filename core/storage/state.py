"""What an output folder remembers between commands. Losing it loses no data."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from misstep.storage.files import keep_spare_room, write_text


class State(BaseModel):
    format_version: int = 1
    recipe: Path | None = None
    """The recipe of the last build."""
    folder: Path | None = None
    """Where the output folder was at the time. Earlier versions did not note it."""
    from_dict: bool = False
    """Whether that was given to `misstep.build` as a dict, and so has no file."""
    redoing: list[str] = []
    """The domains whose `--redo` has begun and has not reached a release."""
    earlier: list[str] = []
    """The domains that format 1 built. Until their `--redo` they keep its default grader and its tasks."""
    adaptations: dict[str, list[str]] = {}
    """By model: how its requests and counts differed from the recipe in the last build that called it."""
    prompts: dict[str, dict[str, str]] = {}
    """By domain and version of its code: the hash of each prompt file that `depends_on` does not list."""
    published: dict[str, str] = {}
    """The release that each repo or URL last got."""
    validated: str = ""
    """The version of Misstep that last validated a release here, and the hash of its manifest."""

    @classmethod
    def read(cls, out: Path) -> Self:
        try:
            return cls.model_validate_json((out / "state.json").read_bytes())
        except (OSError, ValidationError):
            return cls()

    @classmethod
    def update(cls, out: Path, **values: object) -> None:
        write_text(out / "state.json", cls.read(out).model_copy(update=values).model_dump_json(indent=1))

    @classmethod
    def note_build(cls, out: Path, recipe: Path | None) -> None:
        """`recipe` is None for a dict."""
        cls.update(out, recipe=recipe, folder=out.resolve(), from_dict=recipe is None)
        keep_spare_room(out)

    def recipe_for(self, out: Path) -> Path | None:
        """The last build's recipe, or its copy if it came along with `out`. None if that is in doubt."""
        out = out.resolve()
        if self.recipe is None or self.folder == out:
            return self.recipe
        if self.folder is None:
            if _nearest_namesake(self.recipe, out) == self.recipe:
                return self.recipe
            return None
        brought = (out / os.path.relpath(self.recipe, self.folder)).resolve()
        if brought != self.recipe and brought.is_file():
            return brought
        return None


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
