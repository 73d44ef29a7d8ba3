import inspect
import json
import sys
from pathlib import Path

import psutil
import pytest

from misstep.execution.cluster import import_ray, without_api_server
from support import fake_vllm, sums, weaknesses
from support.cli import contents, misstep, write_recipe
from support.processes import free_port, running, started, wait_for
from support.releases import undisturbed_release
from support.server import MODEL, ScriptedServer

NODE = (sys.executable, str(Path(__file__).parents[1] / "support" / "ray_node.py"))
OWN = {"team": "math", "grader": "shipped_grader:grade"}


def with_own_grader(folder):
    folder.mkdir(exist_ok=True)
    (folder / "shipped_grader.py").write_text(
        "def grade(task, answer):\n    return answer.split()[-1] == task.answer\n"
    )
    return folder


@pytest.mark.slow
def test_a_build_ships_the_users_module_and_survives_the_loss_of_a_node(tmp_path, tmp_path_factory):
    log, address = tmp_path / "log", f"127.0.0.1:{(port := free_port())}"
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}

    def workers(node):
        return [p for p in running(node.family()) if "".join(p.cmdline()[:1]).startswith("ray::Worker")]

    with started(
        "--head", f"--port={port}", "--include-dashboard=false", log=log, env=env, program=NODE
    ) as head:
        wait_for(lambda: log.read_text().count("Ray runtime started") == 1)
        with (
            started(f"--address={address}", log=log, env=env, program=NODE) as second,
            ScriptedServer(sums.script, latency=0.05) as server,
        ):
            wait_for(lambda: log.read_text().count("Ray runtime started") == 2)
            keys = {"ray": {"address": address, "workers": 2}}
            recipe = write_recipe(
                with_own_grader(tmp_path / "a"), server.url, 10, {"concurrency": 4}, OWN, **keys
            )
            with started("build", recipe, "--out", tmp_path / "out", log=log, env=env) as build:
                wait_for(lambda: build.poll() is not None or (len(server.requests) > 100 and workers(second)))
                assert build.poll() is None and workers(head), log.read_text()
                for process in second.family():
                    process.kill()
                server.latency = 0
                assert build.wait(300) == 0, log.read_text()
    clean = undisturbed_release(with_own_grader(tmp_path / "b"), 10, domain=OWN)
    assert contents(tmp_path / "out" / "latest") == contents(clean)


@pytest.mark.slow
def test_a_retest_runs_on_the_cluster_that_its_recipe_names(tmp_path):
    log, port = tmp_path / "log", free_port()
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}
    release = weaknesses.weak_release(tmp_path / "old", 4)
    with (
        started("--head", f"--port={port}", "--include-dashboard=false", log=log, env=env, program=NODE),
        ScriptedServer(weaknesses.script) as server,
    ):
        wait_for(lambda: "Ray runtime started" in log.read_text())
        keys = {"ray": {"address": f"127.0.0.1:{port}"}}
        recipe = weaknesses.recipe_in(tmp_path / "new", 4, server.url, keys, reader0=weaknesses.BREAK)
        done = misstep("retest", release, "--recipe", recipe, "--json", env=env, status=1, cwd=tmp_path)
    assert json.loads(done.stdout)["verdict"] == "worse"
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
def test_vllm_replicas_share_the_load_and_are_stopped(tmp_path):
    worker = {"engine": "vllm", "model": MODEL, "gpus": 0, "replicas": 2, "args": ["--max-model-len", 4096]}
    recipe = write_recipe(tmp_path, None, 4, models={"worker": worker})
    misstep("build", recipe, "--out", tmp_path / "out", env=fake_vllm.install(tmp_path))
    starts = fake_vllm.starts(tmp_path)
    assert len(starts) == 2 and all(start["requests"] > 10 for start in starts)
    assert not any(psutil.pid_exists(start["pid"]) for start in starts)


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
