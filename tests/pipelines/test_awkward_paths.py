"""A folder's name is never read as a pattern, a URL or a template."""

import json
import urllib.request
from contextlib import suppress

import pytest

from misstep.pipelines.instance import open_instance
from misstep.records.errors import InputError
from support import sums
from support.cli import manifest, misstep, write_recipe
from support.processes import free_port, started, wait_for
from support.server import ScriptedServer

NAMES = ["run[1]", "why?", "a*", "#1", "50%41", "{a,b}", "it's", "two words", "größe 測試"]
ALL = " ".join(NAMES)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MISSTEP_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.mark.parametrize("name", NAMES)
def test_dagster_reads_its_settings_and_keeps_its_history_in_the_folder(tmp_path, name):
    with open_instance(tmp_path / name) as instance:
        assert not instance.telemetry_enabled and instance.run_monitoring_enabled
    assert (tmp_path / name / "dagster" / "history" / "runs.db").is_file()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_cache_whose_name_is_awkward_too_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MISSTEP_CACHE", str(tmp_path / "why?"))
    with pytest.raises(InputError, match="Set MISSTEP_CACHE"):
        open_instance(tmp_path / "run[1]")


@pytest.mark.slow
def test_every_command_works_in_a_project_and_an_output_folder_with_such_names(tmp_path):
    project = tmp_path / ALL
    out, release = project / ALL, project / ALL / "latest"
    misstep("init", project)
    (project / "notes.txt").write_text("notes")
    (project / "marking.py").write_text(
        "def grade(task, reply):\n    return reply.split()[-1] == task.answer\n"
    )
    domain = {"team": "math", "grader": "marking:grade", "depends_on": ["*.txt"]}
    with ScriptedServer(sums.script) as server:
        recipe = write_recipe(
            project, server.url, 3, domain=domain, publish={"url": f"file://{tmp_path}/sent[1]"}
        )
        misstep("plan", recipe)
        misstep("build", recipe, "--out", out)
        misstep("backfill", recipe, "--out", out)
        misstep("verify", release, "--recipe", recipe, "--sample", 1)
        misstep("retest", release, "--recipe", recipe, "--out", project / "retest")
    assert "would do nothing" in misstep("status", "--out", out).stdout
    assert "nothing to remove" in misstep("clean", "--out", out).stdout
    assert (tmp_path / "sent[1]" / "latest.json").is_file()
    failures = manifest(release)["counts"]["failures"]
    assert str(failures) in misstep("query", release, "SELECT count(*) FROM failures").stdout
    misstep("validate", release)
    misstep("patterns", release)
    misstep("compare", release, release, "--out", project / "compare.html")
    misstep("report", release, "--out", project / "page.html")
    misstep("export", release, "--format", "restarts", "--out", project / "restarts")
    misstep("export", release, "--format", "who-and-when", "--out", project / "traces")
    misstep("import", project / "traces", "--out", project / "imported")
    assert manifest(project / "imported" / "latest")["counts"]["failures"] == failures > 0

    port = free_port()
    with started("ui", "--out", out, "--port", port, log=project / "log"):
        shown = wait_for(lambda: _ask_ui(port))
    assert shown["instance"]["poolConfig"]["defaultPoolLimit"] == 1
    assert {run["jobName"] for run in shown["runsOrError"]["results"]} == {"label_batch", "cut_release"}
    assert {path.name for path in tmp_path.iterdir()} == {ALL, "sent[1]"}


def _ask_ui(port):
    query = "{instance {poolConfig {defaultPoolLimit}} runsOrError {... on Runs {results {jobName}}}}"
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, headers)
    with suppress(OSError), urllib.request.urlopen(request) as reply:
        return json.load(reply)["data"]
    return None
