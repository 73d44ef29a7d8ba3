"""`misstep ui` with the real daemon: a schedule, a new domain, the Hub and a browser."""

import contextvars
import json
import os
import signal
import time
from datetime import UTC, datetime

import dagster as dg
import pytest
from huggingface_hub import HfApi

from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.pipelines import definitions
from misstep.pipelines.projects import load_project
from misstep.pipelines.status import status_of
from misstep.records.errors import RunError
from misstep.release.release import Release
from misstep.validators.files import check_files
from support import sums
from support.browser import browser_page
from support.cli import manifest, misstep, write_recipe
from support.hub import TOKEN, Hub
from support.processes import free_port, running, started, wait_for
from support.releases import scripted_release
from support.server import ScriptedServer


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("daemon"), free_port()
    with ScriptedServer(sums.script) as server, Hub() as hub:
        recipe = write_recipe(folder, server.url, 3, schedule="* * * * *", publish={"repo": "org/set"})
        command = ("ui", recipe, "--out", folder / "out", "--port", port)
        with started(*command, log=folder / "log", env=hub.env(folder / "hf")) as ui:
            wait_for(lambda: hub.tags or ui.poll() is not None, 400)
            assert hub.tags, (folder / "log").read_text()
            yield folder, server, hub, f"http://127.0.0.1:{port}"
            members = ui.family()
            os.kill(ui.pid, signal.SIGTERM)
            wait_for(lambda: not running(members), 90)


@pytest.mark.slow
def test_a_tick_builds_and_publishes_and_the_files_come_back_whole(deployment, tmp_path):
    folder, _, hub, _ = deployment
    [tag] = hub.tags
    HfApi(hub.url, TOKEN).snapshot_download("org/set", repo_type="dataset", revision=tag, local_dir=tmp_path)
    assert check_files(Release.open(tmp_path)) == []
    assert manifest(tmp_path) == manifest(folder / "out" / "latest")
    assert manifest(tmp_path)["counts"]["confirmed"] > 0
    assert "sums: 1 built" in misstep("status", "--out", folder / "out").stdout


@pytest.mark.slow
def test_a_new_domain_is_backfilled_with_no_call_for_the_old(deployment):
    folder, server, hub, _ = deployment
    server.requests.clear()
    sums.write_tasks(folder / "more.jsonl", 1, start=50)
    recipe = json.loads((folder / "recipe.yaml").read_text())
    recipe["domains"]["more"] = {"tasks": {"path": "more.jsonl"}, "team": "math"}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    wait_for(lambda: len(hub.tags) == 2, 400)
    assert server.requests and all("of 61 plums" in str(body) for body in server.requests)
    assert set(manifest(folder / "out" / "latest")["domains"]) == {"sums", "more"}


@pytest.mark.slow
def test_the_ui_shows_the_graph_partitions_checks_and_metadata(deployment):
    url = deployment[3]
    wanted = {
        "/assets/release?view=lineage&lineageScope=upstream&lineageDepth=9": [
            "tasks",
            "rollouts",
            "injections",
            "repairs",
            "replays",
            "votes",
            "labels",
            "release",
        ],
        "/assets/rollouts?view=partitions": ["00000", "sums"],
        "/assets/rollouts?view=checks": ["expectations", "error_rate"],
        "/assets/rollouts?view=events": ["succeeded", "sample_row"],
    }
    with browser_page() as page:
        # The UI asks other hosts for fonts and version notices. Only our own server is spoken to.
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        for path, texts in wanted.items():
            page.goto(url + path)
            deadline = time.monotonic() + 90
            while (
                missing := set(texts) - set(page.inner_text("body").split())
            ) and time.monotonic() < deadline:
                page.wait_for_timeout(300)
            assert not missing, path


def tick(folder):
    """Dagster's test contexts leave a dead instance in a context variable, which later tests would meet."""
    return contextvars.copy_context().run(_tick, folder)


def _tick(folder):
    defs = definitions(folder / "recipe.yaml", folder / "out")
    with dg.instance_for_test() as instance:
        context = dg.build_schedule_context(
            instance, datetime.now(UTC), repository_def=defs.get_repository_def()
        )
        asked = defs.resolve_schedule_def("next_batch").evaluate_tick(context).run_requests
        sensed = {
            name: defs.resolve_sensor_def(name)
            .evaluate_tick(dg.build_sensor_context(instance_ref=instance.get_ref(), definitions=defs))
            .run_requests
            for name in ("backfill_new_domains", "release_when_built")
        }
    assert len(asked) <= 1
    keys = [key for run in asked for key in run.run_config["ops"]["labelling"]["config"]["partitions"]]
    return keys, {name: len(runs) for name, runs in sensed.items() if runs}


def test_a_tick_asks_for_the_next_batch_and_for_nothing_when_nothing_is_new(tmp_path):
    keys = {"batch_size": 2, "schedule": "0 3 * * *"}
    scripted_release(tmp_path, 2, **keys)
    assert tick(tmp_path) == ([], {})
    sums.write_tasks(tmp_path / "tasks.jsonl", 8)
    assert tick(tmp_path) == (["00001|sums"], {})


def test_a_tick_asks_for_a_batch_of_each_domain(tmp_path):
    domain = {"tasks": {"path": "tasks.jsonl"}, "team": "math"}
    scripted_release(tmp_path, 2, batch_size=2, schedule="0 3 * * *", domains={"a": domain, "b": domain})
    sums.write_tasks(tmp_path / "tasks.jsonl", 4)
    assert tick(tmp_path) == (["00001|a", "00001|b"], {})


def test_a_sensor_backfills_a_new_domain(tmp_path):
    scripted_release(tmp_path, 2, schedule="0 3 * * *")
    recipe = json.loads((tmp_path / "recipe.yaml").read_text())
    recipe["domains"]["again"] = recipe["domains"]["sums"]
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    assert tick(tmp_path)[1] == {"backfill_new_domains": 1}


def test_a_schedule_tries_a_task_that_always_fails_three_times_and_a_build_tries_again(tmp_path):
    def script(body):
        if "of 11 plums" in str(body["messages"]):
            raise RunError("server", "it answered 500")
        return sums.script(body)

    asked = []
    for _ in range(3):
        scripted_release(tmp_path, 8, script, schedule="0 3 * * *")
        asked.append(tick(tmp_path)[0])
    assert asked == [["00000|sums"], ["00000|sums"], []]
    build = Build(load_project(tmp_path / "recipe.yaml"), tmp_path / "out")
    assert status_of(build)["next"] == [str(Partition("sums", 0))]
