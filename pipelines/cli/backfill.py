"""`misstep backfill`."""

from typing import Annotated

import typer

from misstep.pipelines.cli.build import run_build
from misstep.pipelines.cli.options import DEFAULT_OUT, OutOption, RecipeArgument


def backfill(
    recipe: RecipeArgument = None,
    out: OutOption = DEFAULT_OUT,
    domain: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeat for several. By default, those with no labels yet."),
    ] = None,
) -> None:
    """Build only some of a recipe's domains, and cut a release that holds them beside the others."""
    run_build(recipe, out, domain or [])
