import inspect
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from misstep.execution.cluster import import_ray, without_api_server
from support import fake_vllm, sums, weaknesses
from support.cli import contents, manifest, misstep, write_recipe
from support.processes import free_port, started, wait_for
from support.releases import undisturbed_release
from support.server import MODEL, ScriptedServer

NODE = (sys.executable, str(Path(__file__).parents[1] / "support" / "ray_node.py"))
OWN = {"team": "math", "grader": "shipped_grader:grade"}
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}
STARTED = "Ray runtime started"
GRADER = """
import asyncio, os, pathlib

async def grade(task, answer):
    assert type(asyncio.get_running_loop()).__module__.startswith("asyncio")
    pathlib.Path({folder!r}, f"graded-by-{{os.getpid()}}").touch()
    return answer.split()[-1] == task.answer
"""
DEMAND = """
import json, sys
from misstep.execution.cluster import import_ray
ray = import_ray(private=False)
from ray.autoscaler.v2.sdk import get_cluster_resource_state
state = get_cluster_resource_state(ray._raylet.GcsClient(address=sys.argv[1]))
print(json.dumps([dict(each.request.resources_bundle) for each in state.pending_resource_requests]))
"""


def with_own_grader(folder, marks):
    folder.mkdir(exist_ok=True)
    (folder / "shipped_grader.py").write_text(GRADER.format(folder=str(marks)))
    return folder


@contextmanager
def node(log, *arguments):
    before = log.read_text().count(STARTED) if log.exists() else 0
    with started(*arguments, log=log, env=ON_LOOPBACK, program=NODE) as process:
        wait_for(lambda: log.read_text().count(STARTED) > before)
        yield process


def head_node(log, port, *arguments):
    return node(log, "--head", f"--port={port}", "--include-dashboard=false", *arguments)


def demand(address):
    """What an autoscaler is told of the requests that wait."""
    done = subprocess.run(
        [sys.executable, "-c", DEMAND, address], env=os.environ | ON_LOOPBACK, capture_output=True, check=True
    )
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_build_asks_for_cores_uses_a_node_that_joins_and_survives_its_loss(tmp_path):
    log, port = tmp_path / "log", free_port()
    address, folder = f"127.0.0.1:{port}", with_own_grader(tmp_path / "a", tmp_path)

    def graded_on(node):
        assert build.poll() is None, log.read_text()
        return any((tmp_path / f"graded-by-{process.pid}").exists() for process in node.family())

    with head_node(log, port, "--num-cpus=1") as head, ScriptedServer(sums.script, latency=1) as server:
        recipe = write_recipe(folder, server.url, 10, {"concurrency": 16}, OWN, ray={"address": address})
        with started("build", recipe, "--out", tmp_path / "out", log=log, env=ON_LOOPBACK) as build:
            wait_for(lambda: graded_on(head))
            assert demand(address) == [{"CPU": 1}]
            with node(log, f"--address={address}", "--num-cpus=1") as second:
                wait_for(lambda: graded_on(second))
            server.latency = 0
            assert build.wait(300) == 0, log.read_text()
    clean = undisturbed_release(with_own_grader(tmp_path / "b", tmp_path), 10, domain=OWN)
    assert contents(tmp_path / "out" / "latest") == contents(clean)


@pytest.mark.slow
def test_a_retest_runs_on_the_cluster_that_its_recipe_names_though_it_has_no_core_free(tmp_path):
    log, port = tmp_path / "log", free_port()
    release = weaknesses.weak_release(tmp_path / "old", 4)
    with head_node(log, port, "--num-cpus=0"), ScriptedServer(weaknesses.script) as server:
        keys = {"ray": {"address": f"127.0.0.1:{port}"}}
        recipe = weaknesses.recipe_in(tmp_path / "new", 4, server.url, keys, reader0=weaknesses.BREAK)
        done = misstep(
            "retest", release, "--recipe", recipe, "--json", env=ON_LOOPBACK, status=1, cwd=tmp_path
        )
    assert json.loads(done.stdout)["verdict"] == "worse"
    assert "runs without reserving any" in done.stderr
    assert "cannot join" in _retest_error(release, recipe, tmp_path)


def _retest_error(release, recipe, folder):
    with ScriptedServer(weaknesses.script) as server:
        data = json.loads(recipe.read_text())
        data["models"]["worker"]["url"] = server.url
        recipe.write_text(json.dumps(data))
        return misstep("retest", release, "--recipe", recipe, status=2, cwd=folder).stderr


def test_an_unreachable_cluster_is_one_message(tmp_path):
    with ScriptedServer(sums.script) as server:
        recipe = write_recipe(tmp_path, server.url, 1, ray={"address": f"127.0.0.1:{free_port()}"})
        assert "cannot join" in misstep("build", recipe, "--out", tmp_path / "out", status=2).stderr


@pytest.mark.slow
def test_vllm_replicas_share_the_load_are_replaced_and_are_stopped(tmp_path):
    worker = {"engine": "vllm", "model": MODEL, "gpus": 0, "replicas": 2, "args": ["--max-model-len", 4096]}
    recipe, log = write_recipe(tmp_path, None, 12, models={"worker": worker}), tmp_path / "log"
    with started(
        "build", recipe, "--out", tmp_path / "out", log=log, env=fake_vllm.install(tmp_path)
    ) as build:
        wait_for(lambda: sum(start["requests"] > 10 for start in fake_vllm.starts(tmp_path)) == 2)
        first, second = (psutil.Process(start["pid"]) for start in fake_vllm.starts(tmp_path))
        next(each for each in second.parents() if each.cmdline()[0].startswith("ray::Host")).kill()
        first.kill()
        assert build.wait(300) == 0, log.read_text()
    starts = fake_vllm.starts(tmp_path)
    assert len(starts) == 4 and not any(psutil.pid_exists(start["pid"]) for start in starts)
    assert log.read_text().count("a replica died. Starting it again (1 of 3)") == 2
    assert not manifest(tmp_path / "out" / "latest")["errors"]


def test_only_the_api_server_asks_metadata_addresses_and_it_is_never_started():
    ray = import_ray(private=True)
    from ray._private import node, services

    root, callers = Path(ray.__file__).parent, set()
    for path in root.rglob("*.py"):
        text = path.read_bytes()
        if b"get_cloud_from_metadata_requests(" in text or b"get_cluster_config_to_report(" in text:
            callers.add(path.name)
    # The last is Azure's node provider, which only an autoscaled cluster loads.
    assert callers == {"usage_lib.py", "usage_stats_head.py", "node_provider.py"}
    assert "ray._private.services.start_api_server(" in inspect.getsource(node.Node.start_api_server)
    original = services.start_api_server
    with without_api_server():
        assert services.start_api_server(include_dashboard=False) == ("", None)
    assert services.start_api_server is original
