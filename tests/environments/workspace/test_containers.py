"""The Docker and Podman runtime, against a stand-in for their command line."""

import asyncio
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from misstep.environments.workspace import container_files
from misstep.environments.workspace.containers import Containers
from misstep.environments.workspace.files import FOLDER, MemoryBlocks
from misstep.environments.workspace.runtime import Limits, Source
from misstep.environments.workspace.shell import Result
from misstep.environments.workspace.workspace import Workspace
from misstep.episodes.prefix import Fork
from misstep.recipe.domains import DomainSpec
from misstep.records import Action
from misstep.records.errors import InputError, RunError
from misstep.tasks.source import load_tasks
from support import fake_docker
from support.runner import make_runner
from support.workspaces import DOCKERFILE, left_broken, needs_bubblewrap, opener, write_task

pytestmark = needs_bubblewrap
LIMITS = Limits(64, 8, 16)
EVERYTHING = (
    r"find /app /root \( -type f -printf '%p %m %n %T@ ' -exec cksum {} \; \)"
    r" -o -printf '%p %y %m %l\n' | sort"
)


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    """The stand-in's home. It comes before any real engine on PATH."""
    monkeypatch.setenv("PATH", f"{fake_docker.install(tmp_path / 'engine')}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "engine"


def opened(folder, runtime="docker", environment=None, **task):
    write_task(folder / "tasks", **task)
    return opener(folder, runtime=runtime, **environment or {})


def containers(engine):
    return sorted((engine / "containers").iterdir())


def is_running(container):
    with (container / "json").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def begun(engine):
    """The container in which a command has made /begun."""
    return wait_for(lambda: [each for each in containers(engine) if (each / "root/begun").exists()])[0]


def test_commands_keep_their_folder_and_variables_but_no_process(tmp_path, engine, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://user:hunter2@proxy.invalid")
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    with opened(tmp_path, dockerfile=DOCKERFILE + "ENV MODE=a=b\n")() as workspace:
        first = workspace.run("cat README; echo $MODE >&2; cd /tmp; export X='1 2'; sleep 600 & exit 125")
        assert first == Result("Hello\na=b\n", 125)
        assert not is_running(*containers(engine))
        second = workspace.run("echo $PWD $X; cat /proc/[0-9]*/environ 2>/dev/null | grep -ac hunter2")
        assert second == Result("/tmp 1 2\n0\n", 1)
    assert containers(engine) == []
    for flags in fake_docker.calls(engine, "create"):
        assert {
            "--network": ["none"],
            "--cap-drop": ["ALL"],
            "--security-opt": ["no-new-privileges"],
            "--memory": ["2048m"],
            "--memory-swap": ["2048m"],
            "--pids-limit": ["258"],
            "--log-driver": ["none"],
        }.items() <= flags.items()
        assert not {"SYS_ADMIN", "NET_RAW", "MKNOD", "ALL"} & set(flags["--cap-add"])


def test_a_snapshot_is_restored_exactly_in_another_container(tmp_path, engine):
    names = ("gone", "same", "mode", "to_folder", "emptied/old", "to_link/inner", "kept/inner")
    open_one = opened(tmp_path, "podman", files=dict.fromkeys(names, "one\n"))
    with open_one() as workspace:
        assert workspace.snapshot()[1] == {}
        changed = workspace.run(
            r"""set -e; touch -r same /tmp/time; echo two > same; touch -r /tmp/time same; chmod 4700 mode
            rm -r gone to_folder emptied to_link; mkdir to_folder emptied; ln -s kept to_link; mkfifo pipe
            printf '\020\021' > $'a\nD b\\n\377 $(touch x)'; echo x > ./-C; ln ./-C hard; : > empty
            head -c 2500000 /dev/urandom > /root/big; touch -d @-1.5 empty; chmod 500 emptied; cd kept"""
        )
        assert changed == Result("", 0)
        snapshot, blocks, before = workspace.snapshot(), workspace.blocks, workspace.run(EVERYTHING)
        diff = workspace.take_diff()
    assert "+++ /app/same\n@@ -1 +1 @@\n-one\n+two\n" in diff and "--- /app/gone\n+++ /dev/null\n" in diff
    assert "app/kept/inner" not in snapshot[1] and snapshot[1]["app/emptied/old"] is None
    with open_one() as workspace:
        workspace.blocks = blocks
        workspace.restore(snapshot)
        assert workspace.run(EVERYTHING) == before and "/app/kept/inner" in before.output
        assert workspace.snapshot() == snapshot
    assert len(fake_docker.calls(engine, "build")) == 1 and containers(engine) == []


def test_an_owner_is_saved_and_packed():
    """The stand-in has only one user."""
    node = container_files.node_of(b"f 2750 1000 65534 12.0000000050 0")
    with container_files._packed({"a": node}, MemoryBlocks()) as file, tarfile.open(fileobj=file) as archive:
        [member] = archive.getmembers()
    assert (member.mode, member.uid, member.gid) == (0o2750, 1000, 65534)
    assert member.pax_headers["mtime"] == "12.000000005"


def test_a_snapshot_of_another_build_or_with_a_bad_path_is_refused(tmp_path, engine):
    with left_broken(opened(tmp_path)(), "none of its") as workspace:
        image, _, *shell = workspace.snapshot()
        link = {"app/out": ("link", 0, 0, "/etc"), "app/out/x": FOLDER}
        alias = {"app/x": ("alias", 0, 0, "../etc/hostname")}
        for changes in ({"app/../etc": None}, {"dev/x": FOLDER}, link, alias):
            workspace.restore((image, changes, *shell))
            with pytest.raises(RunError, match="none of its"):
                workspace.run("true")
    shutil.rmtree(*(engine / "images").iterdir())
    with left_broken(opener(tmp_path, runtime="docker")(), "another build") as workspace:
        workspace.restore((image, {}, *shell))
        with pytest.raises(RunError, match=r"another build of misstep-task:\w+\. Copy .* `docker save`"):
            workspace.run("true")
    assert containers(engine) == []


def test_a_folder_without_a_dockerfile_goes_into_a_pulled_image(tmp_path, engine):
    (folder := tmp_path / "files").mkdir()
    (folder / "a b").write_text("text")
    runtime = Containers("docker", True)
    with runtime.open(Source(folder, fake_docker.BASE), LIMITS) as sandbox:
        assert Workspace(sandbox, 60, 1000).run("pwd; cat 'a b'") == Result("/workspace\ntext", 0)
    assert not any("--network" in flags for flags in fake_docker.calls(engine, "create"))
    (folder / "Dockerfile").write_text("FROM debian:12\nWORKDIR /app\nRUN false\n")
    for source, message in (
        (Source(None), "needs a Dockerfile or an image"),
        (Source(None, "--help"), "not the name of an image"),
        (Source(folder), "did not complete successfully"),
        (Source(folder), "did not complete successfully"),
    ):
        with pytest.raises(RunError, match=f"environment: .*{message}"), runtime.open(source, LIMITS):
            pass
    assert len(fake_docker.calls(engine, "build")) == 1


def test_a_replay_of_the_terminal_team_is_graded_on_the_restored_files(tmp_path):
    write_task(tmp_path / "tasks", check="test -s token && cmp token copy")
    commands = ["ls /tests; echo $RANDOM$RANDOM | tee token", "cp token copy; cat copy"]

    def script(body):
        done = sum(message["role"] == "tool" for message in body["messages"])
        return [("bash", {"command": commands[done]})] if done < len(commands) else "Done."

    domain = {
        "tasks": {"harbor": str(tmp_path / "tasks")},
        "environment": {"kind": "workspace", "runtime": "docker"},
        "team": "terminal",
        "grader": "harbor",
    }
    [task] = load_tasks(DomainSpec(**domain).tasks, tmp_path, 0).tasks
    runner = make_runner(script, task, domain, native=True)

    async def play():
        run = (await runner.play("first")).run
        forks = Fork(run.tape, 2, None), Fork(run.tape, 2, Action("Done."))
        return [run, *[(await runner.play(f"replay{n}", fork)).run for n, fork in enumerate(forks)]]

    run, replay, lazy = asyncio.run(play())
    assert [each.outcome for each in (run, replay, lazy)] == ["success", "success", "failure"]
    assert "No such file" in run.tape[1].action.text and "+++ /app/token" in run.tape[1].diff
    assert replay.tape[3].action.text == run.tape[3].action.text
    assert run.tape[1].action.text.endswith(f"\n{replay.tape[3].action.text}")


def test_a_command_that_passes_a_limit_is_stopped_and_told_so(tmp_path, engine, monkeypatch):
    with opened(tmp_path, environment={"disk_mb": 1})() as workspace:
        for command, seconds, said in (
            ("sleep 600", 0.2, "ran for more than 0.2 s"),
            ("yes", None, "wrote more than 16 MiB of output"),
            (r"printf 'oom 1\noom_kill 1\n' > /sys/fs/cgroup/memory.events", None, "used more than 2048 MiB"),
            ("echo max 3 > /sys/fs/cgroup/pids.events", None, "started more than 256 processes"),
            ("head -c 900K /dev/zero | tee a > b", None, "filled the workspace's 1 MiB of disk"),
        ):
            result = workspace.run(command, seconds)
            assert result.exit_code == 137 and f"[stopped: the command {said}" in result.output
            assert not is_running(*containers(engine))
        assert workspace.run("rm a") == Result("", 0)
        monkeypatch.setattr("misstep.environments.workspace.container._CHECK_DISK_EVERY", 0.1)
        assert "filled the workspace's" in workspace.run("cp b a; sleep 600").output


def test_an_engine_that_breaks_is_an_error_and_never_a_result(tmp_path, engine):
    with left_broken(opened(tmp_path)(), "docker lost") as workspace, ThreadPoolExecutor() as threads:
        running = threads.submit(workspace.run, "touch /begun; sleep 600")
        subprocess.run([engine / "bin/docker", "stop", "-t", "0", begun(engine).name], check=True)
        with pytest.raises(RunError, match="sandbox: docker lost a command"):
            running.result()
        (engine / "down").touch()
        for use in (lambda: workspace.run("true"), workspace.snapshot):
            with pytest.raises(RunError, match=r"sandbox: .*Cannot connect"):
                use()


def test_check_says_what_to_install_or_start_and_which_limits_do_not_hold(engine, monkeypatch):
    assert Containers("podman", False).check() == []
    rootless = {
        "cgroupVersion": "v1",
        "cgroupControllers": ["memory", "pids"],
        "security": {"rootless": True},
    }
    for info, missing in (
        ({"host": rootless}, "memory_mb or processes"),
        ({"OSType": "linux", "MemoryLimit": False, "PidsLimit": True}, "memory_mb"),
    ):
        (engine / "info").write_text(json.dumps(info))
        [warning] = (runtime := Containers("docker", False)).check()
        assert f"cannot enforce {missing} here" in warning
    with runtime.open(Source(None, fake_docker.BASE), LIMITS):
        [flags] = fake_docker.calls(engine, "create")
        assert "--pids-limit" in flags and "--memory" not in flags
    (engine / "down").touch()
    with pytest.raises(InputError, match=r"Cannot connect.*Start Docker's daemon"):
        Containers("docker", False).check()
    monkeypatch.setenv("PATH", str(engine / "images"))
    with pytest.raises(InputError, match=r"needs podman on PATH\. Install it"):
        Containers("podman", False).check()


KILLED = """
from misstep.environments.workspace import container, process
from misstep.environments.workspace.containers import Containers, Limits, Order, Source

container.GRACE_SECONDS = 0
process._read = lambda *arguments: input()
with Containers("docker", False).open(Source(None, "debian:12"), Limits(64, 8, 16)) as sandbox:
    sandbox.execute(Order(b"touch /begun; sleep 600\\0", 2))
"""


def test_after_a_kill_the_command_ends_and_the_next_start_removes_its_container(engine):
    with subprocess.Popen([sys.executable, "-c", KILLED], stdin=subprocess.PIPE) as misstep:
        try:
            left = begun(engine)
            Containers("docker", False).check()
            assert containers(engine) == [left]
        finally:
            misstep.kill()
    wait_for(lambda: not is_running(left))
    (other := Path(f"{left}0")).mkdir()
    (other / "json").write_text(json.dumps({"flags": {"--label": ["misstep.machine=another"]}}))
    Containers("docker", False).check()
    assert containers(engine) == [other]
