"""A release's failures, written in other projects' formats."""

from collections.abc import Callable
from pathlib import Path

import orjson

from misstep.records.errors import InputError, MisstepError, suggest
from misstep.records.rows import SPLITS
from misstep.release.export import atif, who_and_when
from misstep.release.export.harbor_restarts import HarborRestarts
from misstep.release.export.notes import file_stem, notes_of
from misstep.release.export.restarts import write_restarts
from misstep.release.release import Release
from misstep.release.sql import rows_of

WRITERS = {"who-and-when": who_and_when.document, "atif": atif.document}
FORMATS = (*WRITERS, "restarts")


def export_failures(
    release: Release,
    format: str,
    out: Path,
    split: str = "all",
    recipe: Path | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> int:
    """Write the failures into a new or empty folder, and count them. `recipe` names Harbor task folders."""
    if format not in FORMATS:
        raise InputError(f"There is no export format {format!r}. {suggest(format, FORMATS)}")
    if split not in (splits := (*SPLITS, "all")):
        raise InputError(f"There is no split {split!r}. {suggest(split, splits)}")
    if out.resolve().is_relative_to(release.path):
        raise InputError(f"{out} is inside the release, which never changes. Choose another --out.")
    count, workspaces = 0, HarborRestarts(release, recipe) if format == "restarts" else None
    with release.connect() as connection:
        try:
            if out.exists() and (not out.is_dir() or any(out.iterdir())):
                raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
            out.mkdir(parents=True, exist_ok=True)
            if workspaces:
                count = write_restarts(release, out, split, workspaces)
                for run, problem in workspaces.problems.items():
                    warn(f"{run} has no Harbor folder: {problem}.")
                return count
            for row in rows_of(connection, "SELECT * FROM failures WHERE ? IN (split, 'all')", [split]):
                document = WRITERS[format](row, notes_of(row, release.manifest))
                with (out / f"{file_stem(row['id'])}.json").open("xb") as file:
                    file.write(orjson.dumps(document, option=orjson.OPT_INDENT_2))
                count += 1
        except OSError as error:
            raise MisstepError(f"Cannot write {error.filename or out}: {error.strerror}.") from None
    return count
