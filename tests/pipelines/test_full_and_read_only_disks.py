import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from misstep.models.journalling import JournalBatch
from misstep.pipelines.cli import app
from misstep.pipelines.cli.clean import clean
from misstep.pipelines.cli.status import status
from misstep.pipelines.projects import load_project
from misstep.storage.journal import Journal
from misstep.storage.journal_file import blobs_in
from misstep.storage.state import State
from support.disks import fill, make_read_only, small_disk
from support.releases import scripted_release
from support.stored import FIXTURES


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 24) as folder:
        yield folder


@pytest.fixture
def out(disk):
    """Its journal has 8 MB of calls that no task needs."""
    scripted_release(disk, 4)
    State.note_build(disk / "out", disk / "recipe.yaml")
    calls = [("gone", str(n), os.urandom(20_000), None, None) for n in range(400)]
    with closing(Journal(disk / "out" / "journal.sqlite")) as journal:
        journal.write(JournalBatch(calls=calls))
    return disk / "out"


def rows(out, table):
    with closing(sqlite3.connect(out / "journal.sqlite")) as journal:
        assert journal.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return journal.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_clean_frees_a_disk_that_the_journal_has_filled(disk, out, capsys):
    project = load_project(disk / "recipe.yaml")
    needed = project.scope("sums", "rollouts", project.tasks["sums"].tasks[0]).name
    with closing(Journal(out / "journal.sqlite")) as journal:
        journal.write(JournalBatch(calls=[(needed, "key", b"reply", None, None)]))
    fill(disk)
    status(out=out)
    clean(out=out, dry_run=True)
    assert shutil.disk_usage(disk).free == 0
    clean(out=out)
    assert "Removed from the journal: 400 calls" in capsys.readouterr().out
    assert shutil.disk_usage(disk).free > 8e6
    assert rows(out, "calls") == 1


@pytest.mark.parametrize("full", [False, True])
def test_clean_frees_the_folder_of_an_earlier_version(disk, out, full):
    """That has no spare room, and its journal shrinks only by being written again."""
    (out / ".spare").unlink()
    with closing(sqlite3.connect(out / "journal.sqlite")) as journal:
        journal.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    (out / "releases" / "v0000-old").mkdir()
    (out / "releases" / "v0000-old" / "data").write_bytes(bytes(2**19))
    if full:
        fill(disk)
    clean(out=out)
    assert rows(out, "calls") == 0 and not (out / "releases" / "v0000-old").exists()
    assert (out / "journal.sqlite").stat().st_size < 1e6


def test_every_command_that_only_reads_works_on_a_read_only_disk(disk, out, tmp_path):
    earlier = shutil.copytree(FIXTURES / "format_2", disk / "earlier")
    make_read_only(disk)
    release = out / "latest"
    for command in (
        ["status", "--out", out],
        ["status", earlier / "recipe.yaml", "--out", earlier],
        ["clean", "--out", out, "--dry-run"],
        ["validate", release],
        ["query", release, "SELECT count(*) FROM failures"],
        ["patterns", release],
        ["compare", release, release, "--out", tmp_path / "compare.html"],
        ["report", release, "--out", tmp_path / "page.html"],
        ["export", release, "--format", "restarts", "--out", tmp_path / "restarts"],
        ["publish", release, "--url", f"file://{tmp_path}/published"],
    ):
        done = CliRunner().invoke(app, [*map(str, command)], catch_exceptions=False)
        assert done.exit_code == 0, (command, done.output)


def test_snapshots_are_read_from_a_journal_on_a_read_only_disk(disk):
    with closing(Journal(disk / "journal.sqlite")) as journal:
        journal.write(JournalBatch(blobs={"name": b"data"}))
    make_read_only(disk)
    assert blobs_in(disk / "journal.sqlite", ["name"]) == {"name": b"data"}
