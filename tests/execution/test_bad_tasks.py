"""One task that kills its worker is set aside, and the rest are released."""

import time

import pytest

from support import sums
from support.cli import manifest, misstep, rows, write_recipe
from support.processes import started, wait_for
from support.server import ScriptedServer

GRADER = """
import asyncio, os, time

async def grade(task, answer):
    assert type(asyncio.get_running_loop()).__module__.startswith("asyncio")
    if task.id == "003" and {when}:
        {harm}
    return answer.rstrip(".").endswith(task.answer)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("when", "harm"),
    [("True", "os._exit(1)"), ("not answer.rstrip('.').endswith(task.answer)", "os.abort()")],
)
def test_a_task_that_crashes_its_worker_is_named_and_set_aside(tmp_path, when, harm):
    (tmp_path / "mine.py").write_text(GRADER.format(when=when, harm=harm))
    with ScriptedServer(sums.script) as server:
        recipe = write_recipe(
            tmp_path, server.url, 8, domain={"team": "math", "grader": "mine:grade"}, judges={"models": []}
        )
        said = misstep("build", recipe, "--out", tmp_path / "out").stdout
    release = tmp_path / "out" / "latest"
    assert "task 003: set aside, since its worker crashed" in said and manifest(release)["errors"]
    labelled = {row["task_id"] for row in rows(release, "failures")}
    assert "003" not in labelled and len(labelled) >= 6


STUBBORN = """
import pathlib, time

def grade(task, answer):
    while task.id == "003":
        try:
            pathlib.Path(__file__).with_name("beat").touch()
            time.sleep(0.1)
        except BaseException:
            pass
    return answer.rstrip(".").endswith(task.answer)
"""


@pytest.mark.slow
def test_a_function_that_will_not_stop_ends_with_its_worker_and_no_call_is_repeated(tmp_path):
    (tmp_path / "mine.py").write_text(STUBBORN)
    domain = {"team": "math", "grader": "mine:grade", "timeout": 1, "rollouts": 2}
    with ScriptedServer(sums.script, latency=0.05) as server:
        keys = {"judges": {"models": []}, "labels": 10_000, "batch_size": 6}
        recipe = write_recipe(tmp_path, server.url, 18, {"concurrency": 8}, domain, **keys)
        with started("build", recipe, "--out", tmp_path / "out", log=tmp_path / "log") as build:
            beat = wait_for(lambda: next(tmp_path.glob("beat"), None))
            wait_for(lambda: time.time() - beat.stat().st_mtime > 1)
            calls = len(server.requests)
            assert build.wait(300) == 0, (tmp_path / "log").read_text()
        seeds = [body["seed"] for body in server.requests]
    assert len(set(seeds)) == len(seeds) > calls
    assert "task 003" in (said := (tmp_path / "log").read_text()) and "did not return within 1 s" in said
    assert set(manifest(tmp_path / "out" / "latest")["errors"]) == {"timeout"}
