"""What the machine lacks is refused, waited for or an error. It is never the result of a command."""

import asyncio
import resource
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from misstep.environments.workspace import layers
from misstep.recipe.environments import EnvironmentSpec
from misstep.records import TaskView
from misstep.records.errors import InputError, RunError
from misstep.sandbox import Limits, machine, run_python, scratch
from misstep.worlds.environments import make_environment
from support.bubblewrap import both_modes, ok, opening, processes_with, unique_sleep, wait_until
from support.workspaces import DOCKERFILE, left_broken, needs_bubblewrap

pytestmark = needs_bubblewrap
FILL = "head -c 30M /dev/zero > big; status=$?; sleep 0.2; rm big; exit $status"


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """Mounts a tmpfs with these options, and makes it the temporary folder."""
    (disk := tmp_path / "disk").mkdir()
    layers._problem(True), layers._problem(False)

    def mount(options):
        if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=False).returncode:
            pytest.skip("needs the right to mount")
        mounted.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        (own := disk / scratch.new_path().parent.name).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(disk))
        monkeypatch.setattr(scratch, "_folder", lambda: own)
        return disk

    with ExitStack() as mounted:
        yield mount


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("size=20m", "has 20 MiB free.*needs 528 MiB.*TMPDIR"),
        ("size=1g,nr_inodes=500", "room for 498 more files"),
    ],
)
def test_a_disk_that_is_too_small_is_refused(tmp_path, monkeypatch, small_disk, options, message):
    small_disk(options)
    with pytest.raises(InputError, match=message):
        opening(tmp_path, monkeypatch)


@both_modes
def test_a_command_does_not_start_on_a_disk_that_has_become_too_small(
    tmp_path, monkeypatch, small_disk, mode
):
    disk = small_disk("size=56m")
    with left_broken(opening(tmp_path, monkeypatch, mode, disk_mb=32)(), "MiB free") as workspace:
        ok(workspace, FILL)
        (disk / "other").write_bytes(bytes(36 * 2**20))
        with pytest.raises(RunError, match=r"^sandbox: .*MiB free"):
            workspace.run(FILL)


def test_commands_that_would_not_fit_together_take_turns(tmp_path, monkeypatch, small_disk):
    small_disk("size=56m")
    open_ = opening(tmp_path, monkeypatch, disk_mb=32)

    def episode(_):
        with open_() as workspace:
            return workspace.run(FILL).exit_code

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(episode, range(3))) == [0, 0, 0]


def test_a_disk_that_another_program_fills_meanwhile_is_an_error(tmp_path, monkeypatch, small_disk):
    disk, sleep = small_disk("size=24m"), unique_sleep()
    with (
        ThreadPoolExecutor() as threads,
        left_broken(opening(tmp_path, monkeypatch, disk_mb=2)(), "is full") as workspace,
    ):
        running = threads.submit(workspace.run, sleep)
        wait_until(lambda: processes_with(sleep))
        (disk / "other").write_bytes(bytes(22 * 2**20))
        with pytest.raises(RunError, match="is full"):
            running.result()


def test_a_command_that_uses_up_the_inodes_and_tidies_up_is_an_error(tmp_path, monkeypatch, small_disk):
    small_disk("size=64m,nr_inodes=21000")
    with (
        left_broken(opening(tmp_path, monkeypatch, disk_mb=2)(), "more files") as workspace,
        pytest.raises(RunError, match="more files"),
    ):
        workspace.run("mkdir d; seq -f d/%g 30000 | xargs touch; sleep 1; rm -r d")


def test_an_image_that_did_not_fit_is_built_again(tmp_path, monkeypatch, small_disk):
    disk = small_disk("size=48m")
    task = {"dockerfile": f"{DOCKERFILE}RUN head -c 10M /dev/zero > big\n"}
    open_ = opening(tmp_path, monkeypatch, task=task, disk_mb=1)
    (disk / "other").write_bytes(bytes(39 * 2**20))
    with pytest.raises(RunError, match=r"^sandbox: .*is full"), open_():
        pass
    (disk / "other").unlink()
    with open_() as workspace:
        assert ok(workspace, "du -m --apparent-size big") == "10\tbig\n"


@pytest.mark.parametrize(("line", "message"), [("oom_kill", "out of memory"), ("max", "limit on processes")])
def test_the_kernels_refusals_are_errors(tmp_path, monkeypatch, line, message):
    (events := tmp_path / "events").write_text(f"{line} 4\n")
    monkeypatch.setattr(machine, "_counters", lambda: (events, [events]))
    sleep = unique_sleep()
    with ThreadPoolExecutor() as threads, left_broken(opening(tmp_path, monkeypatch)(), message) as workspace:
        ok(workspace, "true")
        running = threads.submit(workspace.run, f"{sleep}; echo on")
        wait_until(lambda: any(each.info["cmdline"][0] == "sleep" for each in processes_with(sleep)))
        events.write_text(f"{line} 5\n")
        next(each for each in processes_with(sleep) if each.info["cmdline"][0] == "sleep").kill()
        with pytest.raises(RunError, match=message):
            running.result()


def test_code_that_the_machine_kills_late_has_not_run_out_of_time(monkeypatch):
    counts = iter(range(9))
    monkeypatch.setattr(machine.Refusals, "so_far", classmethod(lambda cls: cls(next(counts), 0)))
    with pytest.raises(RunError, match="out of memory"):
        asyncio.run(run_python("while True: pass", Limits(seconds=1)))


def test_a_ulimit_below_the_workspaces_limit_is_refused(tmp_path, monkeypatch):
    limits = {resource.RLIMIT_FSIZE: 2**20}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    with pytest.raises(InputError, match="`ulimit -f` allows less than `disk_mb`"):
        opening(tmp_path, monkeypatch)


def test_a_full_disk_ends_a_sqlite_run_even_if_the_users_code_catches_it(tmp_path, small_disk):
    small_disk("size=4m")
    (tmp_path / "a.sql").write_text("CREATE TABLE t (x);")
    environment = make_environment(EnvironmentSpec(kind="sqlite", path="a.sql"), tmp_path)
    with (
        left_broken(environment.open(TaskView("t", "", {})), "disk is full") as database,
        pytest.raises(sqlite3.OperationalError),
    ):
        database.query("INSERT INTO t VALUES (zeroblob(8000000))")


SORT = """
import sys
from pathlib import Path
from misstep.environments.sqlite import Database, Original
path = Path(sys.argv[1]); path.touch()
rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000)"
print(Database(Original(path, ""), path).query(f"{rows} SELECT zeroblob(999) FROM n ORDER BY random()")[:99])
"""


def test_a_sort_that_fills_sqlites_own_temporary_folder_is_no_mistake(tmp_path, monkeypatch, small_disk):
    """SQLite reads the variable once in a process."""
    monkeypatch.setenv("SQLITE_TMPDIR", str(small_disk("size=4m")))
    done = subprocess.run([sys.executable, "-c", SORT, tmp_path / "a"], capture_output=True, check=False)
    assert done.stdout == b"" and b"OperationalError: database or disk is full" in done.stderr
