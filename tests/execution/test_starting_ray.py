import os

import pytest

from support import sums
from support.cli import manifest, misstep, write_recipe
from support.processes import started
from support.server import ScriptedServer

# By then Ray has started its first processes.
FAILING_NODE = """
import pathlib, sys
if any(word.endswith("bin/misstep") for word in sys.orig_argv[:2]):
    from misstep.execution.cluster import import_ray
    import_ray(private=True)
    from ray._private.node import Node
    start, tries = Node.start_ray_processes, pathlib.Path(__file__).with_name("tries")

    def start_or_fail(node):
        with tries.open("a") as file:
            file.write("x")
        if len(tries.read_text()) <= {failures}:
            raise Exception("The current node timed out during startup.\\nMore lines.")
        start(node)

    Node.start_ray_processes = start_or_fail
"""


def in_every_python(folder, code):
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.fspath(folder / "site")}


@pytest.mark.slow
def test_a_build_outlasts_a_bad_start_of_ray(tmp_path):
    code = FAILING_NODE.format(failures=1)
    with ScriptedServer(sums.script) as server:
        recipe = write_recipe(tmp_path, server.url, 1)
        misstep("build", recipe, "--out", tmp_path / "out", env=in_every_python(tmp_path, code))
    assert list(manifest(tmp_path / "out" / "latest")["domains"]) == ["sums"]


def test_a_ray_that_never_starts_is_one_line_and_leaves_no_process(tmp_path):
    log, env = tmp_path / "log", in_every_python(tmp_path, FAILING_NODE.format(failures=99))
    with ScriptedServer(sums.script) as server:
        recipe = write_recipe(tmp_path, server.url, 1)
        with started("build", recipe, "--out", tmp_path / "out", log=log, env=env) as build:
            assert build.wait(300) == 1
            assert build.family() == []
    assert (tmp_path / "site" / "tries").read_text() == "xxx"
    assert "Traceback" not in log.read_text()
    assert log.read_text().splitlines()[-1].startswith("Error: Ray did not start in 3 tries (The current")
