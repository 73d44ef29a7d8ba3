"""A command's process tree: started under a supervisor, with bounded output."""

import asyncio
import marshal
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

MAX_STDOUT_BYTES = 2**20
KEPT_STDERR_BYTES = 2**16
# Killing takes milliseconds. This bounds the wait for a process that is stuck in the kernel.
KILL_WITHIN = 10.0
_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))


@dataclass(frozen=True, slots=True)
class Exit:
    status: int | None
    """Negative for a signal. None if the supervisor had to stop the command."""
    stdout: str | None
    """None if there was too much of it."""
    stderr: str
    """Its end."""


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self.stdout, self.stderr = bytearray(), bytearray()
        self.closed = asyncio.Event()

    @property
    def too_long(self) -> bool:
        return len(self.stdout) > MAX_STDOUT_BYTES

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr += data
            del self.stderr[:-KEPT_STDERR_BYTES]
        elif not self.too_long:
            self.stdout += data
            if self.too_long:
                _stop(self._supervisor)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_process(
    program: str, arguments: Sequence[str], folder: Path, variables: Mapping[str, str], stdin: bytes
) -> Exit:
    """However this ends, cancellation included, the whole tree is dead by then.

    Raises OSError if the program cannot be started.
    """
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    with ours:
        with theirs:
            transport, output = await loop.subprocess_exec(
                lambda: _Output(ours),
                *_SUPERVISOR,
                str(theirs.fileno()),
                cwd=folder,
                # Without the build's mark, the reaper leaves the supervisor to finish its work.
                env={name: value for name, value in variables.items() if name.endswith("LD_LIBRARY_PATH")},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with closing(transport):
            report = b""
            try:
                pipe = transport.get_pipe_transport(0)
                pipe.write(stdin)  # type: ignore[union-attr]
                pipe.write_eof()  # type: ignore[union-attr]
                with suppress(ConnectionError):
                    await loop.sock_sendall(ours, marshal.dumps((program, list(arguments), dict(variables))))
                    report = await loop.sock_recv(ours, 64)
            finally:
                _stop(ours)
                with suppress(TimeoutError):
                    await asyncio.wait_for(output.closed.wait(), KILL_WITHIN)
    kind, _, number = report.partition(b" ")
    if kind == b"errno":
        raise OSError(int(number), os.strerror(int(number)))
    stdout = None if output.too_long else output.stdout.decode("utf-8-sig", "replace")
    return Exit(int(number) if number else None, stdout, output.stderr.decode(errors="replace"))


def _stop(supervisor: socket.socket) -> None:
    with suppress(OSError):
        supervisor.shutdown(socket.SHUT_WR)
