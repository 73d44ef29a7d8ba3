import os
import random
import re
import signal
from collections import Counter
from contextlib import suppress

import dagster as dg
import psutil
import pytest
from aiohttp import web

from misstep.labelling.project import Partition
from misstep.pipelines.projects import load_project
from misstep.records.errors import MisstepError
from misstep.storage.files import write_text
from misstep.storage.partitions import Store
from support import sums
from support.cli import contents, write_recipe
from support.processes import running, started, wait_for
from support.releases import scripted_release, undisturbed_release
from support.server import ScriptedServer, error

SLOTS = 4
UNUSED = r"dashboard\.py|monitor\.py|^ray::\w+Agent"


@pytest.mark.slow
def test_ctrl_c_a_dead_worker_kill_9_and_a_flaky_server_lose_nothing(tmp_path):
    rng, answered = random.Random(0), []

    def flaky(body):
        if rng.random() < 0.02:
            return rng.choice(
                [error(429, "slow down"), error(503, "busy"), web.Response(text='{"choices": [')]
            )
        answered.append(body["seed"])
        return sums.script(body)

    def until_more(count):
        goal = len(answered) + count
        wait_for(lambda: len(answered) >= goal)

    log, out = tmp_path / "log", tmp_path / "out"
    with ScriptedServer(flaky, latency=0.1) as server:
        command = ("build", write_recipe(tmp_path, server.url, 12, {"concurrency": SLOTS}), "--out", out)
        for ending in (signal.SIGINT, signal.SIGKILL):
            with started(*command, log=log) as build:
                until_more(60)
                if ending == signal.SIGINT:
                    next(p for p in build.family() if p.cmdline()[0].startswith("ray::Worker")).kill()
                    until_more(60)
                members = build.family()
                listening = [
                    c.laddr.ip for p in running(members) for c in p.net_connections() if c.status == "LISTEN"
                ]
                assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
                commands = [p.cmdline() for p in running(members)]
                assert not [c for c in commands if re.search(UNUSED, " ".join(c[:4]))]
                (os.killpg if ending == signal.SIGINT else os.kill)(build.pid, ending)
                assert build.wait(60) == (130 if ending == signal.SIGINT else -9)
                wait_for(lambda members=members: not running(members), 30)
        server.latency, server.most_in_flight = 0.002, 0
        with started(*command, log=log) as first, started(*command, log=log) as second:
            assert (first.wait(300), second.wait(300)) == (0, 0), log.read_text()
        assert server.most_in_flight <= SLOTS
    assert "the same command carries on" in log.read_text() and "Traceback" not in log.read_text()
    assert "(raylet)" not in log.read_text()
    assert contents(out / "latest") == contents(undisturbed_release(tmp_path / "clean", 12))
    # Each of three deaths may cost the calls in flight, and those of its last second.
    assert sum(count - 1 for count in Counter(answered).values()) <= 3 * (SLOTS + SLOTS * 10)
    with dg.DagsterInstance.from_config(str(out / "dagster")) as instance:
        assert all(run.is_finished for run in instance.get_runs())


def test_kill_9_while_ray_is_starting_leaves_no_process(tmp_path):
    def agents():
        with suppress(psutil.Error):
            return [child for p in build.family() if p.name() == "raylet" for child in p.children()]

    with ScriptedServer(sums.script) as server:
        command = ("build", write_recipe(tmp_path, server.url, 1), "--out", tmp_path / "out")
        with started(*command, log=tmp_path / "log") as build:
            wait_for(agents)
            build.kill()
            wait_for(lambda: not build.family(), 20)


def test_a_torn_file_unsettles_its_stage_and_what_follows(tmp_path):
    scripted_release(tmp_path, 2)
    store, partition = Store(load_project(tmp_path / "recipe.yaml"), tmp_path / "out"), Partition("sums", 0)
    path = store.path(partition, "repairs", "confirmed")
    path.write_bytes(path.read_bytes()[:100])
    assert set(store.settled(partition)) == {"tasks", "rollouts", "injections", "votes"}


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (
            {"model": {"concurrency": 3}, "name": "renamed"},
            "tasks rollouts injections repairs replays votes labels",
        ),
        ({"judges": {"models": ["worker"]}}, "tasks rollouts injections repairs replays"),
        ({"inject": {"faults": ["wrong_number"]}}, "tasks rollouts repairs"),
        ({"replay": {"alpha": 0.01}}, "tasks rollouts injections votes"),
        ({"model": {"temperature": 1}}, "tasks"),
        ({"domain": {"team": "solo"}}, "tasks"),
    ],
)
def test_a_change_unsettles_just_what_depends_on_it(tmp_path, change, kept):
    scripted_release(tmp_path, 1)
    project = load_project(write_recipe(tmp_path, "http://127.0.0.1:3/v1", 1, **change))
    assert list(Store(project, tmp_path / "out").settled(Partition("sums", 0))) == kept.split()


def test_a_full_disk_keeps_the_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    (tmp_path / ".file.draft").symlink_to("/dev/full")
    with pytest.raises(MisstepError, match="No space left"):
        write_text(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
