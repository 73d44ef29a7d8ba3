"""Starting `misstep` in the background, and seeing that nothing outlives it."""

import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import psutil

from support.cli import MISSTEP


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def family(mark):
    """The live processes that inherited this mark."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process.environ().get("MISSTEP_TEST_MARK") == mark
                and process.status() != psutil.STATUS_ZOMBIE
            ):
                found.append(process)
    return found


@contextmanager
def started(*arguments, log, env=None, program=(MISSTEP,)):
    """In a process group of its own, as in a terminal. Whatever is left at the end is killed."""
    mark = uuid.uuid4().hex
    with log.open("a") as file:
        process = subprocess.Popen(
            [*program, *map(str, arguments)],
            # Ray retitles its workers over their environment, unless told not to.
            env=os.environ | (env or {}) | {"MISSTEP_TEST_MARK": mark, "SPT_NOENV": "1"},
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    process.family = lambda: list({*family(mark), *_children(process)})
    try:
        yield process
    finally:
        for member in process.family():
            with suppress(psutil.Error):
                member.kill()
        process.wait()


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.Error):
            alive += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return alive


def _children(process):
    with suppress(psutil.Error):
        return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    return []
