"""Each limit, tried only on files, sockets and processes that the test made."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from misstep.records.errors import InputError, RunError
from misstep.sandbox import Limits, Result, check_sandbox, jobs, run_python
from misstep.sandbox.limits import MIB
from misstep.sandbox.slots import cores
from support.sandbox import needs_sandbox

pytestmark = needs_sandbox
SLEEP = "import time; time.sleep(30)"


def run(code, **limits):
    return asyncio.run(run_python(code, Limits(**limits)))


def guests(parent=None):
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        try:
            if child.cmdline()[:1] == ["/python/bin/python"]:
                found.append(child)
        except psutil.Error:
            continue
    return found


async def started(count=1, parent=None):
    async with asyncio.timeout(30):
        while len(found := guests(parent)) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return found


def test_scratch_folder_is_writable_and_fresh_each_time():
    assert run("open('a', 'w').write('kept'); open('a').read()") == Result("'kept'\n", 0)
    assert run("import os; os.listdir()").output == "[]\n"


def test_files_outside_cannot_be_read_or_written(tmp_path):
    (tmp_path / "note").write_text("private")
    assert run(f"open('{tmp_path}/note').read()").output.startswith("FileNotFoundError")
    assert run(f"open('{tmp_path}/new', 'w')").output.startswith("FileNotFoundError")
    assert [path.name for path in tmp_path.iterdir()] == ["note"]


def test_everything_but_the_scratch_folder_is_read_only():
    folders = "[os.path.dirname(os.__file__), '/misstep/guest/start.py', '/python/bin/python', '/', '.']"
    code = f"import os; [bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in {folders}]"
    assert run(code).output == "[True, True, True, True, False]\n"


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_no_socket_reaches_a_listener(family):
    with socket.socket(family) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"\0misstep-test-{os.getpid()}")
        listener.listen()
        listener.setblocking(False)
        result = run(f"import socket; socket.socket({int(family)}).connect({listener.getsockname()!r})")
        assert result.output.startswith("PermissionError")
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_environment_is_not_inherited(monkeypatch):
    monkeypatch.setenv("MISSTEP_TEST_VALUE", "private")
    assert run("import os; os.getenv('MISSTEP_TEST_VALUE'), os.getenv('PATH')").output == "(None, None)\n"


@pytest.mark.parametrize("code", ["while True: pass", SLEEP])
def test_time(code):
    assert run(f"print('early')\n{code}", seconds=0.5) == Result("", 137, "time")
    assert guests() == []


def test_waiting_for_a_core_is_not_charged():
    async def scenario():
        code = "import time\nwhile time.process_time() < 0.4: pass\nprint('done')"
        running = asyncio.create_task(run_python(code, Limits(seconds=1)))
        [guest] = await started()
        guest.suspend()
        await asyncio.sleep(1.5)
        guest.resume()
        return await running

    assert asyncio.run(scenario()) == Result("done\n", 0)


def test_memory():
    assert run("len(bytearray(8 * 2**20))", memory=64 * MIB).output == "8388608\n"
    assert run("len(bytearray(80 * 2**20))", memory=64 * MIB).output == "MemoryError (line 1)\n"
    assert run("import os; os.memfd_create('more')").output.startswith("PermissionError")


def test_limits_cannot_be_raised():
    result = run("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))")
    assert result.output == "ValueError: not allowed to raise maximum limit (line 1)\n"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import os; os.fork()", "PermissionError"),
        ("import subprocess; subprocess.run(['/python/bin/python', '-V'])", "PermissionError"),
        ("import threading; threading.Thread().start()", "RuntimeError: can't start new thread"),
    ],
)
def test_no_second_process_or_thread(code, error):
    assert run(code).output.startswith(error)


def test_disk():
    code = (
        "for name in 'abcd':\n    with open(name, 'wb') as file: file.write(bytes(400_000))\n    print(name)"
    )
    assert run(code, disk=MIB).output.startswith("a\nb\nOSError: [Errno 28] No space left on device")
    assert run(f"for n in range(200): open(str(n), 'w').close()\n{SLEEP}", files=100).overran == "files"


def test_output():
    assert run("print('x' * 500_000)", output=10) == Result("x" * 10, 0, truncated=True)


def test_output_is_the_same_every_time():
    code = "import random; print(set('abcdefgh'), random.random(), object())"
    assert run(code) == run(code)
    assert run(code).output.endswith(" 0.8444218515250481 <object object>\n")


def test_one_sandbox_per_core_and_none_after_cancelling():
    async def scenario():
        tasks = [asyncio.create_task(run_python(SLEEP, Limits(seconds=30))) for _ in range(cores() + 3)]
        await started(cores())
        await asyncio.sleep(0.2)
        running = guests()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        return running

    running = asyncio.run(scenario())
    assert len(running) == cores()
    assert not any(guest.is_running() for guest in running)


def test_sandbox_dies_with_its_owner():
    script = "import asyncio, misstep.sandbox as s; "
    script += f"asyncio.run(s.run_python({SLEEP!r}, s.Limits(seconds=30)))"
    with subprocess.Popen([sys.executable, "-c", script]) as owner:
        try:
            [guest] = asyncio.run(started(parent=owner.pid))
        finally:
            owner.kill()

    def alive():
        try:
            return guest.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 5
    while alive() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not alive()


def test_a_kill_from_outside_is_an_error():
    async def scenario():
        running = asyncio.create_task(run_python(SLEEP, Limits()))
        [guest] = await started()
        guest.send_signal(signal.SIGKILL)
        await running

    with pytest.raises(RunError) as caught:
        asyncio.run(scenario())
    assert caught.value.kind == "sandbox"


@pytest.mark.parametrize("stand_in", [None, "#!/bin/sh\necho 'bwrap: no namespaces here'; exit 1\n"])
def test_missing_or_broken_sandbox(stand_in, tmp_path, monkeypatch):
    if stand_in:
        (tmp_path / "bwrap").write_text(stand_in)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    jobs._probe.cache_clear()
    with pytest.raises(InputError, match="apt install bubblewrap") as refused:
        check_sandbox()
    assert ("no namespaces here" if stand_in else "bubblewrap is not installed") in str(refused.value)
    with pytest.raises(RunError) as caught:
        run("1")
    assert caught.value.kind == "sandbox"
