"""`misstep report`."""

from pathlib import Path
from typing import Annotated

import typer

from misstep.pipelines.cli.options import ReleaseArgument, check_page

DEFAULT_PAGE = Path("report.html")


def report(
    release: ReleaseArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = DEFAULT_PAGE,
) -> None:
    """Write one self-contained HTML page about a release, with its failures to browse."""
    from misstep.release.release import Release
    from misstep.report import write_report

    opened = Release.open(release)
    check_page(out, DEFAULT_PAGE, opened.path)
    write_report(opened, out)
    print(f"Wrote {out}")
