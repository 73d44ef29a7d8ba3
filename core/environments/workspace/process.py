"""Runs a runtime's program, and holds it to its time and its output."""

import os
import selectors
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from misstep.records.errors import RunError

STARTED = b"\0started\0"
"""What the shell first writes to stderr. Without it, the runtime failed and the command never ran."""
MAX_OUTPUT_BYTES = 16 * 2**20
START_WITHIN, STOP_WITHIN = 120.0, 30.0
_CHECK_EVERY = 0.05


@dataclass(frozen=True, slots=True)
class Order:
    stdin: bytes
    """A script for the shell, a NUL, and what the script may read."""
    seconds: float
    cancelled: threading.Event = field(default_factory=threading.Event)
    most_bytes: int = MAX_OUTPUT_BYTES


@dataclass(frozen=True, slots=True)
class Ended:
    stdout: bytes
    stderr: bytes
    status: int
    exceeded: str | None = None
    """What the command did that had it stopped, as in "ran for more than 60 s"."""


def supervise(
    arguments: Sequence[str],
    order: Order,
    stop: Callable[[], None],
    watch: Callable[[], str | None] = lambda: None,
    launched: Callable[[], None] = lambda: None,
    fds: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
    name: str | None = None,
) -> Ended:
    """`watch` says which limit is passed, and `stop` ends all that the program started."""
    program = os.path.basename(arguments[0])  # noqa: PTH119
    name = name or program
    with tempfile.TemporaryFile() as stdin:
        stdin.write(order.stdin)
        stdin.seek(0)
        try:
            process = subprocess.Popen(
                arguments,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=fds,
                env=variables,
                start_new_session=True,
            )
        except OSError as error:
            raise RunError("sandbox", f"{program} did not start: {error.strerror}") from None
    output = bytearray(), bytearray()
    exceeded = None
    with process:
        try:
            launched()
            exceeded = _read(process, output, order, watch)
        finally:
            if process.poll() is None:
                stop()
            try:
                process.wait(STOP_WITHIN)
            except subprocess.TimeoutExpired:
                process.kill()
                raise RunError("sandbox", f"{name} could not stop a command") from None
    said, started, stderr = bytes(output[1]).partition(STARTED)
    if order.cancelled.is_set():
        raise RunError("sandbox", "the workspace was closed while a command ran")
    if not started:
        cause = " ".join((said or bytes(output[0])).decode(errors="replace").split())[-400:]
        raise RunError(
            "sandbox", f"{name} could not start a shell: {cause or f'status {process.returncode}'}"
        )
    if process.returncode < 0 and not exceeded:
        raise RunError("sandbox", f"{name} was killed from outside, by signal {-process.returncode}")
    return Ended(bytes(output[0]), stderr, process.returncode, exceeded)


def _read(
    process: subprocess.Popen[bytes],
    output: Sequence[bytearray],
    order: Order,
    watch: Callable[[], str | None],
) -> str | None:
    """Until the program ends or passes a limit. The command's time begins when its shell has started."""
    deadline, check_at, started = time.monotonic() + START_WITHIN, 0.0, False
    with selectors.DefaultSelector() as pipes:
        for pipe, kept in zip((process.stdout, process.stderr), output, strict=True):
            assert pipe
            pipes.register(pipe, selectors.EVENT_READ, kept)
        while pipes.get_map() or process.poll() is None:
            for key, _ in pipes.select(_CHECK_EVERY if pipes.get_map() else 0.001):
                key.data.extend(chunk := os.read(key.fd, 2**16))
                if not chunk:
                    pipes.unregister(key.fileobj)
            now = time.monotonic()
            if not started and (started := STARTED in output[1]):
                deadline, check_at = now + order.seconds, now + _CHECK_EVERY
            if sum(map(len, output)) > order.most_bytes:
                return f"wrote more than {order.most_bytes // 2**20} MiB of output"
            if now > deadline or order.cancelled.is_set():
                return f"ran for more than {order.seconds:g} s"
            if started and now >= check_at:
                if exceeded := watch():
                    return exceeded
                check_at = time.monotonic() + _CHECK_EVERY
    return None
