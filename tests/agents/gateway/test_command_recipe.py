"""`command` in a recipe, in a domain's code version, and in a release."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest

from misstep.injectors import CATALOGUE
from misstep.labelling.project import Project
from misstep.recipe.load import load_recipe
from misstep.records.errors import InputError
from misstep.release.public_recipe import public_recipe
from misstep.release.rerun import rerun_recipe
from support.cli import write_recipe

URL = "http://127.0.0.1:1/v1"


def recipe_in(folder, command, model=None, **keys):
    return write_recipe(folder, URL, 1, model, {"command": command, "tools": "live"} | keys)


@pytest.mark.parametrize(
    ("command", "keys", "message"),
    [
        ("node agent.js", {}, "as a list"),
        ([], {}, "as a list"),
        (["cat"], {"tools": None}, "Add `tools: live`"),
        (["cat"], {"tools": "taped"}, "cannot be taped"),
        (["cat"], {"team": "math"}, "a `team` or a `command`, not both"),
        (["cat"], {"system": "a:b"}, "a `system` or a `command`, not both"),
        (["cat"], {"failure_on": ["Oops"]}, "failure_on: applies only with `system`"),
        (["cat"], {"environment": "shop"}, "cannot reach the shop"),
        (["no-such-program"], {}, "no program 'no-such-program' on the PATH"),
        (["cat agent.js"], {}, "There is no shell"),
        (["tasks.jsonl"], {}, r"Write \./tasks.jsonl"),
        (["./tasks.jsonl"], {}, "Make it executable"),
        (["cat", "agent.js"], {}, "no file 'agent.js'"),
    ],
)
def test_mistakes_are_reported_on_loading(tmp_path, command, keys, message):
    with pytest.raises(InputError, match=message):
        Project.load(recipe_in(tmp_path, command, **keys), CATALOGUE)


@pytest.mark.parametrize("start", [["agent.py"], ["-m", "agent"]])
def test_the_files_that_it_names_count_in_the_code_version(tmp_path, start):
    folder = tmp_path / "first"
    recipe = recipe_in(folder, [sys.executable, *start, "--prompt=prompt.txt", "a long text " * 99])
    for name in ("agent.py", "helper.py", "prompt.txt", "notes.txt"):
        (folder / name).write_text("import helper\n")

    def changes(name):
        before = Project.load(recipe, CATALOGUE).code
        (folder / name).write_text("import helper, json\n")
        return Project.load(recipe, CATALOGUE).code != before

    assert [*map(changes, ("agent.py", "helper.py", "prompt.txt", "notes.txt"))] == [True, True, True, False]
    moved = Project.load(shutil.copytree(folder, tmp_path / "second") / "recipe.yaml", CATALOGUE)
    assert moved.code == Project.load(recipe, CATALOGUE).code
    assert moved.recipe.domains["sums"].team is None


def test_a_release_holds_no_argument_and_starts_only_the_users_own_command(tmp_path):
    command = ["/opt/private/bin/node", "/opt/private/agent.js", "--token", "hunter2"]
    stored = public_recipe(load_recipe(recipe_in(tmp_path / "theirs", command)))
    assert stored["domains"]["sums"]["command"] == ["node"]
    assert "private" not in json.dumps(stored)
    release = SimpleNamespace(path=tmp_path / "release", manifest=SimpleNamespace(recipe=stored))
    for own in (None, write_recipe(tmp_path / "team", URL)):
        with pytest.raises(InputError, match=r"runs a command.*--recipe"):
            rerun_recipe(release, own, None, None)
    own = recipe_in(tmp_path / "mine", ["cat", "-"], {"api_key_env": "MY_LLM"})
    rerun = rerun_recipe(release, own, URL, "OTHER")
    assert (rerun.domains["sums"].command, rerun.key_variables) == (("cat", "-"), ["OTHER", "MY_LLM"])
