"""A user's function that outlasts its time limit is stopped."""

import asyncio
import subprocess
import sys
import threading
import time

import psutil
import pytest

from misstep.records.errors import RunError
from misstep.tools.functions import call_within
from misstep.user_code import stopping
from support.processes import wait_for


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(stopping, "GRACE", 0.01)
    monkeypatch.setattr(stopping, "STUCK_AFTER", 0.05)


def times_out(function, seconds=0.1):
    with pytest.raises(RunError, match=f"{function.__name__} did not return within") as raised:
        asyncio.run(call_within(seconds, function))
    assert raised.value.kind == "timeout"


@pytest.mark.parametrize("pause", [0, 0.01])
def test_a_loop_is_ended_though_it_catches_exceptions_and_it_cleans_up(pause):
    cleaned = threading.Event()

    def spin():
        try:
            while True:
                try:
                    time.sleep(pause)
                except Exception:
                    continue
        finally:
            cleaned.set()

    times_out(spin)
    assert cleaned.wait(10)


def test_an_async_function_is_cancelled():
    async def wait():
        await asyncio.sleep(1000)

    times_out(wait)


def test_the_program_that_it_waits_for_is_killed():
    programs = []

    def run():
        programs.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"]))
        programs[0].wait()

    times_out(run, 0.5)
    wait_for(lambda: programs[0].poll() is not None or not psutil.pid_exists(programs[0].pid), 10)


def test_one_that_waits_in_native_code_is_reported_and_runs_no_further_line():
    gate, went_on = threading.Lock(), []

    def block():
        gate.acquire()
        went_on.append(True)

    with gate:
        times_out(block)
        wait_for(stopping.any_stuck, 10)
    wait_for(lambda: not stopping.any_stuck(), 10)
    assert went_on == []


TRACED = """
import threading
from misstep.user_code.threads import UserThread

threading.settrace(lambda *_: None)
thread = UserThread()
print([thread.start(lambda: 1).result() for _ in range(2)])
"""


def test_functions_return_under_a_debugger_or_coverage():
    done = subprocess.run(
        [sys.executable, "-c", TRACED], capture_output=True, text=True, timeout=60, check=True
    )
    assert done.stdout == "[1, 1]\n"
