"""A transcript is stored once outside the release, and nothing that needs it again calls a model."""

import json
import shutil
from contextlib import closing

import pytest

from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.pipelines.projects import load_project
from misstep.records.compression import from_bytes
from misstep.release.assemble import assemble, promote, up_to_date
from misstep.storage import cleaning
from misstep.storage.journal import Journal, all_values
from misstep.storage.tables import read_rows
from support import sums
from support.cli import contents, write_recipe
from support.in_process import build_here
from support.releases import NO_SERVER
from support.runner import ScriptedEngine

FIRST = Partition("sums", 0)


def released(folder, **changes):
    """The rows of a new release, and the requests that it took."""
    recipe, engine = folder / "recipe.yaml", ScriptedEngine(sums.script)
    recipe.write_text(json.dumps(json.loads(recipe.read_text()) | changes))
    build_here(recipe, folder / "out", engine)
    with Build(load_project(recipe), folder / "out") as build:
        release = up_to_date(build) or promote(assemble(build), build.out)
        cleaning.remove_old_snapshots(build.store)
        assert up_to_date(build) == release
    return contents(release.path), engine.requests


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    write_recipe(folder, NO_SERVER, 3, batch_size=2)
    rows, requests = released(folder)
    assert requests and rows["failures"] and rows["branches"]
    return folder, rows


@pytest.fixture
def built(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy", symlinks=True), original[1]


def test_only_the_stage_that_made_a_run_keeps_its_steps(original):
    out = original[0] / "out"
    runs, labels = out / "partitions/sums/00000/rollouts/runs.parquet", out / "partitions/sums/00000/labels"
    assert any(runs.samefile(link) for link in out.glob("journal/*.parquet"))
    assert {len(row["steps"]) for row in read_rows(labels / "runs.parquet")} == {0}
    assert not (labels / "tapes.parquet").exists()
    project = load_project(original[0] / "recipe.yaml")
    scope = project.scope("sums", "rollouts", project.tasks_of(FIRST)[0])
    with closing(Journal(out / "journal.sqlite")) as journal:
        file = journal.home(scope.name)
        assert file.rows("SELECT count(*) FROM calls WHERE scope = ?", (scope.name,)) == [(1,)]
        stored = file.rows("SELECT result FROM episodes WHERE scope = ?", (scope.name,))
        assert stored and all(isinstance(from_bytes(result)["run"], int) for (result,) in stored)


def test_a_release_that_is_written_again_gets_the_same_rows(built):
    folder, rows = built
    shutil.rmtree(folder / "out" / "releases")
    assert released(folder) == (rows, [])


@pytest.mark.parametrize("lost", ["partitions", "journal/*.parquet"])
def test_other_batches_cost_no_call_even_if_the_tables_are_lost(built, lost):
    folder, rows = built
    for path in (folder / "out").glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(b"damaged")
    again, requests = released(folder, batch_size=3)
    assert requests == []
    assert sorted(map(str, again["tapes"])) == sorted(map(str, rows["tapes"]))


def test_redo_leaves_no_table_that_nothing_needs(built):
    folder, _ = built
    with Build(load_project(folder / "recipe.yaml"), folder / "out", redo=["sums"]) as build:
        spent = build.spending()
        cleaning.forget(build.store, "sums")
        assert build.spending() == spent
    assert not [*folder.glob("out/journal/*.parquet"), *all_values(folder / "out" / "journal.sqlite")]
