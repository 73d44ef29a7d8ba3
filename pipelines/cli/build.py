"""`misstep build`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from misstep.execution.gc_settings import collect_less_often
from misstep.pipelines.cli.options import DEFAULT_OUT, OutOption, RecipeArgument


def build(
    recipe: RecipeArgument = None,
    out: OutOption = DEFAULT_OUT,
    redo: Annotated[
        list[str] | None,
        typer.Option(metavar="DOMAIN", help="Drop its runs and make them afresh. Repeat for several."),
    ] = None,
) -> None:
    """Build a dataset. Run again, it carries on from where it stopped."""
    run_build(recipe, out, redo=redo or ())


def run_build(
    recipe: Path | dict[str, Any] | None,
    out: Path,
    backfill: list[str] | None = None,
    redo: Sequence[str] = (),
) -> None:
    """`backfill` names the only domains to build; an empty list means the new ones."""
    collect_less_often()
    try:
        from misstep.execution.build import Build
        from misstep.pipelines.cli.display import Display
        from misstep.pipelines.cli.summary import print_findings, print_summary
        from misstep.pipelines.projects import load_project
        from misstep.pipelines.runner import Runner
        from misstep.storage.secret_file import marks_in

        project = load_project(recipe, out)
        scrub = project.recipe.with_marks(marks_in(out)).scrubber()
        print_findings(project, scrub)
        with Display() as display:
            for warning in project.warnings:
                display.say(f"Warning: {scrub.without_keys(warning)}")
            with Build(project, out, display.progress, redo) as work, work.alone():
                runner = Runner(work)
                release = runner.build(redo) if backfill is None else runner.backfill(backfill)
        own_file = recipe if isinstance(recipe, Path) and recipe.is_file() else None
        print_summary(work, release, runner.notes, own_file)
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept; the same command carries on.", file=sys.stderr)
        raise
