"""Kills what a build started, should the build die without cleaning up.

Ray's agents are its grandchildren, and would spend a minute trying to reach the dead. They are known by a
mark in the environment that they inherit, so one that is still starting is found too.
"""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

MARK = "MISSTEP_OWNER"


@contextmanager
def reaping() -> Iterator[str]:
    """Covers every process that is started inside, and all of their descendants. Yields their mark."""
    mark = secrets.token_hex(16)
    command = [sys.executable, "-P", "-m", __name__, mark]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        # Ray would write its processes' titles over their environment.
        os.environ.update({MARK: mark, "SPT_NOENV": "1"})
        try:
            yield mark
        finally:
            os.environ.pop(MARK, None)
            reaper.kill()


def _marked(mark: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [process for process in processes if (process.info["environ"] or {}).get(MARK) == mark]


def kill_marked(mark: str) -> None:
    while left := _marked(mark):
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, 0.1)


if __name__ == "__main__":
    sys.stdin.read()  # The pipe closes however its owner dies.
    kill_marked(sys.argv[1])
