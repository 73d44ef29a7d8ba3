"""Loads a recipe with the bundled faults."""

from pathlib import Path

from misstep.injectors import CATALOGUE
from misstep.project import Project

QUICKSTART = Path(__file__).parent / "recipes" / "quickstart.yaml"


def load_project(recipe: Path | None) -> Project:
    return Project.load(recipe or QUICKSTART, CATALOGUE)
