"""The frameworks' examples as the domains of one recipe, through the command line."""

import json
import shutil

import pytest

from support import sums
from support.cli import misstep, rows, write_recipe
from support.examples import FOLDER, NEEDS, first_wrong_step, needing, scripted_model, system_keys
from support.server import ScriptedServer


@needing(*NEEDS)
@pytest.mark.slow
def test_all_frameworks_build_and_verify(tmp_path):
    for module in FOLDER.glob("*/*.py"):
        shutil.copy(module, tmp_path)
    # The model slips when it first sees a request, and several examples make the same ones.
    for index, name in enumerate(NEEDS):
        sums.write_tasks(tmp_path / f"{name}.jsonl", 1, start=index)
    domains = {
        name: {"tasks": {"path": f"{name}.jsonl"}, "rollouts": 2} | system_keys(name) for name in NEEDS
    }
    with ScriptedServer(scripted_model(), tools=True) as server:
        recipe = write_recipe(
            tmp_path,
            server.url,
            tasks=1,
            domains=domains,
            inject={"faults": ["wrong_number"]},
            judges={"models": []},
        )
        misstep("build", recipe, "--out", tmp_path / "out")
        release = tmp_path / "out" / "latest"
        verified = misstep("verify", release, "--recipe", recipe, "--runs", 5, "--seed", 1, "--json")

    labels = rows(release, "failures")
    assert {(row["domain"], row["origin"], row["evidence"]) for row in labels} == {
        (name, origin, "replay") for name in NEEDS for origin in ("injected", "natural")
    }
    for row in labels:
        contents = [step["content"] for step in row["steps"]]
        assert row["decisive_step"] == first_wrong_step(row["domain"], row["question"], contents)
    summary = json.loads(verified.stdout)
    assert (summary["labels"], summary["held"], summary["errors"]) == (len(labels), len(labels), 0)
