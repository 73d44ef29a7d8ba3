"""Runs one command, and kills every process that it started when it exits or its owner goes away.

A script: `supervisor.py FD`, where FD is a socket to the owner. The owner sends the command, and is told how
it ended. A socket closes however its owner dies, kill -9 included. One supervisor starts for every episode,
so it imports as little as it can.
"""

import ctypes
import marshal
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main(owner: int) -> None:
    """Forks, so that either process can clean up if the other is killed. Ray kills a worker's children."""
    os.set_inheritable(owner, False)
    _adopt_orphans()
    if inner := os.fork():
        os.waitpid(inner, 0)
        _kill_descendants()
    else:
        _adopt_orphans()
        os.write(owner, _supervise(owner).encode())


def _supervise(owner: int) -> str:
    """Gives `exit STATUS`, `errno NUMBER` if the program cannot start, or nothing if it was stopped."""
    with open(owner, "rb", closefd=False) as file:
        program, arguments, variables = marshal.load(file)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOPPING):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        command = os.posix_spawn(program, arguments, variables, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        return f"errno {error.errno}"
    try:
        status = _wait(command, owner, signals)
    finally:
        _kill(-command)
        _kill_descendants()
    return "" if status is None else f"exit {status}"


def _wait(command: int, owner: int, signals: int) -> int | None:
    events = select.poll()
    events.register(owner, select.POLLIN)
    events.register(signals, select.POLLIN)
    while owner not in dict(events.poll()) and set(os.read(signals, 4096)) == {signal.SIGCHLD}:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def _adopt_orphans() -> None:
    """A descendant whose parent has died becomes this process's child, whatever its session."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _kill_descendants() -> None:
    """Each child that dies leaves its own children to this process, until there are none."""
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                if not (killed := [child for child in _children() if _kill(child)]):
                    return
                for child in killed:
                    os.waitpid(child, 0)
    except ChildProcessError:
        return


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def _kill(process: int) -> bool:
    try:
        os.kill(process, signal.SIGKILL)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    finally:
        os._exit(0)
