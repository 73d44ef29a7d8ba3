"""Workspaces in each of bubblewrap's two modes, and what their files look like from inside."""

import os
import shlex
import time

import psutil
import pytest

from misstep.environments.workspace import layers
from support.workspaces import opener, write_task

FILES = {"README": "Hello\n", "src/a.txt": "a\n", "src/b.txt": "b\n", "src/deep/c.txt": "c\n"}
both_modes = pytest.mark.parametrize("mode", ["overlay", "copy"])
_LIST = (
    r"find /app /etc /home /opt /root /tmp /var \( -type d -printf '%p %y %m %T@\n' "
    r"-o -printf '%p %y %m %T@ %s %n %l\n' \) 2>&1 | sort | cat -v; "
    "find /app -type f -exec cksum {} + 2>&1 | sort"
)


def opening(folder, monkeypatch, mode="copy", task=None, **environment):
    """Makes a task, and returns a function that opens a workspace on it."""
    if mode == "overlay":
        if problem := layers._problem(True):
            pytest.skip(f"needs overlays: {problem}")
        monkeypatch.setattr(layers, "COPIED_UP_TO", (0, 0))
    write_task(folder / "tasks", **{"files": FILES} | (task or {}))
    return opener(folder, overlay=mode == "overlay", **environment)


def ok(workspace, command):
    result = workspace.run(command)
    assert result.exit_code == 0, result
    return result.output


def python(code):
    return f"python3 -SIc {shlex.quote(code)}"


def seen(workspace):
    """Names, kinds, permissions, times, links and contents, as the workspace's own programs give them."""
    return ok(workspace, _LIST)


def processes_with(word):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if word in " ".join(each.info["cmdline"] or ())]


def unique_sleep():
    """A command that no other test runs."""
    return f"sleep 120.{int.from_bytes(os.urandom(6)):015}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
