"""The script that outlives its owner, to kill what the owner started.

`guard.py command FD` runs one command. FD is a socket, over which the owner sends the command and is told how
it ended. `guard.py marked MARK` kills the processes that have this mark, once its stdin closes. A socket or a
pipe closes however its owner dies, kill -9 included.

One guard starts for every episode of a command, so it imports as little as it can.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

MARK = "MISSTEP_OWNER"
_PR_SET_CHILD_SUBREAPER = 36
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def guard_command(owner: int) -> None:
    """Forks, so that either process can clean up if the other is killed. Ray kills a worker's children."""
    os.set_inheritable(owner, False)
    _adopt_orphans()
    inner = os.fork()
    if inner:
        os.waitpid(inner, 0)
        _kill_descendants()
    else:
        _adopt_orphans()
        os.write(owner, _run(owner).encode())


def kill_marked(mark: str) -> None:
    """Goes on until none is left, so a process that is still starting is found too."""
    import psutil

    while True:
        processes = psutil.process_iter(["environ"])
        marked = [each for each in processes if (each.info["environ"] or {}).get(MARK) == mark]
        if not marked:
            return
        for process in marked:
            _kill(process.pid)
        psutil.wait_procs(marked, 0.1)


def _run(owner: int) -> str:
    """Gives `exit STATUS`, `errno NUMBER` if the program cannot start, or nothing if it was stopped."""
    with open(owner, "rb", closefd=False) as file:
        arguments, variables, grace = marshal.load(file)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOPPING):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        command = os.posix_spawn(arguments[0], arguments, variables, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        return f"errno {error.errno}"
    try:
        status = _wait(command, owner, signals)
        if status is None and grace:
            _ask_to_end(command, grace)
    finally:
        _kill(-command)
        _kill_descendants()
    if status is None:
        return ""
    return f"exit {status}"


def _wait(command: int, owner: int, signals: int) -> int | None:
    events = select.poll()
    events.register(owner, select.POLLIN)
    events.register(signals, select.POLLIN)
    while owner not in dict(events.poll()) and set(os.read(signals, 4096)) == {signal.SIGCHLD}:
        status = _reap(command)
        if status is not None:
            return status
    return None


def _reap(command: int) -> int | None:
    """Collects the children that have ended. Gives the command's status if it is among them."""
    while True:
        child, status = os.waitpid(-1, os.WNOHANG)
        if not child:
            return None
        if child == command:
            return os.waitstatus_to_exitcode(status)


def _ask_to_end(command: int, seconds: float) -> None:
    _kill(-command, signal.SIGTERM)
    deadline = time.monotonic() + seconds
    while _reap(command) is None and time.monotonic() < deadline:
        time.sleep(0.05)


def _adopt_orphans() -> None:
    """A descendant whose parent has died becomes this process's child, whatever its session."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _kill_descendants() -> None:
    """Each child that dies leaves its own children to this process, until there are none."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            killed = [child for child in _children() if _kill(child)]
            if not killed:
                return
            for child in killed:
                os.waitpid(child, 0)
    except ChildProcessError:
        return


def _children() -> list[int]:
    if sys.platform != "linux":
        return []
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def _kill(process: int, number: int = signal.SIGKILL) -> bool:
    try:
        os.kill(process, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    try:
        if sys.argv[1] == "command":
            guard_command(int(sys.argv[2]))
        else:
            sys.stdin.read()
            kill_marked(sys.argv[2])
    finally:
        os._exit(0)
