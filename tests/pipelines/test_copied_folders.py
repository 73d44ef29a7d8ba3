"""`status`, `clean` and `ui` find the recipe of a folder that has been copied or moved."""

import json
import shutil

import pytest

from misstep.pipelines.cli.clean import clean
from misstep.pipelines.cli.status import status
from misstep.pipelines.cli.ui import ui
from misstep.pipelines.projects import QUICKSTART, last_recipe
from misstep.records.errors import InputError
from misstep.release.release import Release
from misstep.release.rerun import recipe_beside
from misstep.storage.state import State
from support.cli import write_recipe
from support.releases import NO_SERVER, scripted_release


@pytest.fixture
def original(tmp_path):
    scripted_release(tmp_path / "original", 4, batch_size=2)
    State.note_build(tmp_path / "original" / "out", tmp_path / "original" / "recipe.yaml")
    return tmp_path / "original"


def copied(source, target):
    return shutil.copytree(source, target, symlinks=True)


def halve(project):
    write_recipe(project, NO_SERVER, 2, batch_size=2)


def as_of_format_2(out, recipe):
    (out / "state.json").write_text(json.dumps({"format_version": 1, "recipe": str(recipe)}))


def batches(out):
    return sorted(path.name for path in (out / "partitions" / "sums").iterdir())


@pytest.mark.parametrize("bring", [copied, shutil.move])
def test_a_project_that_is_copied_or_moved_uses_its_own_recipe(original, tmp_path, capsys, bring):
    out = bring(original, tmp_path / "copy") / "out"
    halve(original)
    clean(out=out)
    status(out=out)
    assert batches(out) == ["00000", "00001"]
    assert "sums: 2 built" in capsys.readouterr().out
    assert recipe_beside(Release.open(out)) is None


@pytest.mark.parametrize("command", [clean, status, ui])
@pytest.mark.parametrize("place", ["elsewhere/out", "original/backup"])
def test_an_output_folder_that_is_copied_alone_asks_for_its_recipe(original, tmp_path, command, place):
    out = copied(original / "out", tmp_path / place)
    with pytest.raises(InputError, match=r"copied or moved.*Name its recipe"):
        command(out=out)


def test_a_bundled_recipe_serves_wherever_the_folder_goes(tmp_path):
    State.note_build(tmp_path / "a", QUICKSTART)
    assert last_recipe(copied(tmp_path / "a", tmp_path / "b" / "c")) == QUICKSTART


@pytest.mark.parametrize("out", ["a/out", "a/deep/out", "far/away"])
@pytest.mark.parametrize("recipe", ["a/recipe.yaml", "a/recipes/one.yaml"])
def test_a_folder_that_never_noted_its_place_keeps_its_recipe_unless_it_lies_in_a_copy(tmp_path, out, recipe):
    out, recipe = tmp_path / out, tmp_path / recipe
    out.mkdir(parents=True)
    recipe.parent.mkdir(parents=True, exist_ok=True)
    recipe.touch()
    as_of_format_2(out, recipe)
    assert last_recipe(out) == recipe
    if out.is_relative_to(tmp_path / "a"):
        copy = copied(tmp_path / "a", tmp_path / "b") / out.relative_to(tmp_path / "a")
        with pytest.raises(InputError, match="copied or moved"):
            last_recipe(copy)


def test_clean_never_removes_what_the_latest_release_was_made_from(original, tmp_path):
    out = copied(original / "out", tmp_path / "alone")
    as_of_format_2(out, original / "recipe.yaml")
    halve(original)
    with pytest.raises(InputError, match="has 4 tasks of sums, and this recipe has 2"):
        clean(out=out)
    assert batches(out) == ["00000", "00001"]
