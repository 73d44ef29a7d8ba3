"""Starts programs, reads their output, and stops them."""

import asyncio
import marshal
import os
import secrets
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Self, TypeVar

from misstep.processes import guard
from misstep.user_code.threads import Raised, in_thread

T = TypeVar("T")
STOP_WITHIN = 30.0
"""Killing takes milliseconds. This bounds the wait for a process that is stuck in the kernel."""
_PIPE_BYTES = 2**20


class Child:
    """A program in a session of its own. `supervise` fills `stdout` and `stderr`, and the owner may cut them.

    Use this class only for a program that ends by itself when its owner dies, as bubblewrap does.
    Use `Guarded` for any other. Both raise OSError if the program cannot be started.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None = None,
        *,
        folder: Path | None = None,
        stdin: IO[bytes] | int = subprocess.PIPE,
        stderr: int = subprocess.PIPE,
        fds: Sequence[int] = (),
    ) -> None:
        self._process = subprocess.Popen(
            arguments,
            bufsize=0,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=folder,
            env=variables,
            pass_fds=fds,
            start_new_session=True,
        )
        self.pid = self._process.pid
        self.stdout, self.stderr = bytearray(), bytearray()
        self.cpu_seconds = 0.0
        """Known once `supervise` has seen the program end."""
        pipes = {self._process.stdout: self.stdout, self._process.stderr: self.stderr}
        self._readers = {pipe.fileno(): output for pipe, output in pipes.items() if pipe}
        for fd in self._readers:
            os.set_blocking(fd, False)
        self._unsent: dict[int, memoryview] = {}
        self._last_input = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    @property
    def status(self) -> int | None:
        """Negative for a signal."""
        return self._process.returncode

    def send(self, data: bytes, last: bool = False) -> None:
        """`supervise` writes the data to the program's stdin, and closes stdin after the `last` data."""
        assert self._process.stdin
        self._last_input = last
        self._queue(self._process.stdin.fileno(), data)

    def stop(self) -> None:
        """Returns at once."""
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def wait(self, seconds: float = STOP_WITHIN) -> bool:
        """Whether the program ends in time. No more output is read."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return not self.running

    def close(self) -> None:
        self.stop()
        self.wait()
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()

    def _queue(self, fd: int, data: bytes) -> None:
        os.set_blocking(fd, False)
        self._unsent[fd] = memoryview(data)

    def _register(self, selector: selectors.BaseSelector) -> None:
        for fd in self._readers:
            selector.register(fd, selectors.EVENT_READ)
        for fd in self._unsent:
            selector.register(fd, selectors.EVENT_WRITE)

    def _advance(self) -> None:
        """Looks for the exit first, so that the read which follows an exit gets the last of the output."""
        pid, status, usage = os.wait4(self.pid, os.WNOHANG)
        if pid:
            self._process.returncode = os.waitstatus_to_exitcode(status)
            self.cpu_seconds = usage.ru_utime + usage.ru_stime
        for fd in list(self._readers):
            with suppress(BlockingIOError):
                self._read(fd)
        for fd in list(self._unsent):
            with suppress(BlockingIOError):
                self._write(fd)

    def _read(self, fd: int) -> None:
        chunk = os.read(fd, _PIPE_BYTES)
        self._readers[fd] += chunk
        if not chunk:
            del self._readers[fd]

    def _write(self, fd: int) -> None:
        data = self._unsent[fd]
        try:
            written = os.write(fd, data)
        except ConnectionError:
            written = len(data)  # The program does not want the rest.
        self._unsent[fd] = data[written:]
        if written < len(data):
            return
        del self._unsent[fd]
        stdin = self._process.stdin
        if self._last_input and stdin and not stdin.closed and fd == stdin.fileno():
            stdin.close()


class Guarded(Child):
    """A program whose whole process tree is killed when it exits, when it is stopped, or when its owner dies.

    The first argument is the program's path. With a `grace`, the program first gets SIGTERM, and that many
    seconds to end in.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        *,
        folder: Path | None = None,
        stderr: int = subprocess.PIPE,
        grace: float = 0,
    ) -> None:
        order = marshal.dumps((list(arguments), dict(variables), grace))
        # Without the mark of `reaping`, the guard is left to finish its work.
        own = {name: value for name, value in variables.items() if name.endswith("LD_LIBRARY_PATH")}
        self._guard, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-I", "-S", guard.__file__, "command", str(theirs.fileno())]
            try:
                super().__init__(command, own, folder=folder, stderr=stderr, fds=[theirs.fileno()])
            except BaseException:
                self._guard.close()
                raise
        self._status: int | None = None
        self._queue(self._guard.fileno(), order)

    @property
    def status(self) -> int | None:
        """Negative for a signal. None unless `supervise` saw the program end by itself."""
        return self._status

    def stop(self) -> None:
        with suppress(OSError):
            self._guard.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        super().close()
        self._guard.close()

    def _advance(self) -> None:
        super()._advance()
        if self.running:
            return
        try:
            kind, _, number = self._guard.recv(64).partition(b" ")
        except OSError:
            return  # Someone killed the guard.
        if kind == b"errno":
            raise OSError(int(number), os.strerror(int(number)))
        if kind == b"exit":
            self._status = int(number)


def supervise(children: Sequence[Child], check: Callable[[], T | None], every: float = 0.05) -> T | None:
    """Moves input and output until all of the programs have ended, or until `check` returns something.

    `check` holds the limits. It is called after each read, and at least once in `every` seconds.
    """
    while running := [child for child in children if child.running]:
        with selectors.PollSelector() as selector:
            for child in running:
                child._register(selector)
            # A program that has closed its output is about to exit.
            selector.select(every if all(child._readers for child in running) else 0.001)
        for child in running:
            child._advance()
        found = check()
        if found is not None:
            return found
    return None


async def supervise_in_thread(child: Guarded, check: Callable[[], None]) -> None:
    """Until the program ends. `check` may stop it. After a cancellation too, the whole tree is dead."""
    watching = in_thread(partial(supervise, [child], check, 1.0))
    watching.add_done_callback(lambda _: child.close())
    try:
        outcome = await asyncio.shield(watching)
    finally:
        child.stop()
        await asyncio.wait([watching], timeout=STOP_WITHIN)
    if isinstance(outcome, Raised):
        raise outcome.error


@contextmanager
def reaping() -> Iterator[str]:
    """For processes that a library starts inside the block: if this process dies, they are killed.

    They and their descendants are known by a mark in their environment, which this yields.
    """
    mark = secrets.token_hex(16)
    with Child([sys.executable, "-P", guard.__file__, "marked", mark]):
        # Ray would write its processes' titles over their environment.
        os.environ.update({guard.MARK: mark, "SPT_NOENV": "1"})
        try:
            yield mark
        finally:
            os.environ.pop(guard.MARK, None)
