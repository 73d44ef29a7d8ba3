"""What an output folder remembers between commands. Losing it loses no data."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from misstep.storage.files import keep_spare_room, write_text
from misstep.storage.location import url_of
from misstep.storage.lock import one_writer
from misstep.storage.migrate.state import with_folder
from misstep.storage.mirror import editing, pull

STATE_VERSION = 3
_FILE = "state.json"


class State(BaseModel):
    format_version: int = STATE_VERSION
    recipe: Path | None = None
    """The recipe of the last build."""
    folder: Path | None = None
    """Where the output folder was at the time."""
    from_dict: bool = False
    """Whether that was given to `misstep.build` as a dict, and so has no file."""
    redoing: list[str] = []
    """The domains whose `--redo` has begun and has not reached a release."""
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
        pull(out, _FILE)
        try:
            stored = json.loads((out / _FILE).read_bytes())
            if stored["format_version"] < STATE_VERSION:
                stored = with_folder(stored, out) | {"format_version": STATE_VERSION}
            return cls.model_validate(stored)
        except (OSError, ValueError, LookupError, TypeError):
            return cls()

    @classmethod
    def update(cls, out: Path, **values: object) -> None:
        """A dict adds to the one that is stored, which another run may have added to."""
        with cls.editing(out) as state:
            for name, value in values.items():
                if isinstance(value, dict):
                    getattr(state, name).update(value)
                else:
                    setattr(state, name, value)

    @classmethod
    @contextmanager
    def editing(cls, out: Path) -> Iterator[Self]:
        with editing(out, _FILE):
            state = cls.read(out)
            yield state
            write_text(out / _FILE, state.model_dump_json(indent=1))

    @classmethod
    def note_build(cls, out: Path, recipe: Path | None) -> None:
        """`recipe` is None for a dict."""
        cls.update(out, recipe=recipe, folder=out.resolve(), from_dict=recipe is None)
        with one_writer(out):
            keep_spare_room(out)

    def recipe_for(self, out: Path) -> Path | None:
        """The last build's recipe, or its copy if it came along with `out`. None if that is in doubt."""
        out = out.resolve()
        if self.recipe is None or self.folder == out:
            return self.recipe
        if url_of(out) and self.recipe.is_file():
            return self.recipe
        if self.folder is None:
            return None
        brought = (out / os.path.relpath(self.recipe, self.folder)).resolve()
        if brought != self.recipe and brought.is_file():
            return brought
        return None
