"""Starts a shell in bubblewrap, with the machine's own programs, and holds it to its limits."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from misstep.environments.workspace.disk import usage_so_far
from misstep.environments.workspace.process import Ended, Order, run_shell
from misstep.environments.workspace.runtime import MAX_FILES, Limits
from misstep.environments.workspace.shell import SHELL
from misstep.records.errors import RunError
from misstep.sandbox.bubblewrap import program
from misstep.sandbox.machine import Refusals
from misstep.sandbox.room import Disk

HOST = "/.host"
"""All that is shown of the machine, but for its programs. It is read-only."""
PRIVATE = f"{HOST}/agent"
"""For a command-line agent's own files, which are no part of a snapshot."""
PROGRAMS = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
SETTINGS = ("alternatives", "ld.so.cache", "ssl/certs", "protocols", "services", "mime.types", "os-release")
NETWORK_SETTINGS = ("resolv.conf", "nsswitch.conf")
"""Of the machine's /etc."""
MOUNT_POINTS = (*PROGRAMS, HOST[1:], "dev", "proc")
GATEWAY_PORT = 47811
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TMPFS_BYTES = 256 * 2**20
_LISTEN = (sys.executable, "-I", "-S", str(Path(__file__).with_name("listen.py")))


@dataclass(frozen=True, slots=True)
class Access:
    """What a sandbox may see beyond its own files."""

    network: bool = False
    mounts: Sequence[Path] = ()
    off_path: Sequence[Path] = ()
    """The mounts of an agent's own installation, whose programs must not replace the task's."""

    def inside(self, mount: Path) -> str:
        return f"{HOST}/mounts/{self.mounts.index(mount)}/{mount.name}"


def _protecting_devices() -> tuple[str, ...]:
    """Bubblewrap lends the machine's own /dev/null, whose owner needs no privilege to change its permissions.

    So for root it starts where /dev is read-only.
    """
    if Path(os.devnull).stat().st_uid != os.geteuid():
        return ()
    script = 'mount --no-mtab -o remount,bind,ro /dev && exec "$@"'
    return shutil.which("unshare", path=PATH) or "unshare", "-rm", "sh", "-c", script, "sh"


class Launch:
    """One shell in a sandbox of its own. When the shell ends, the kernel ends all that it started.

    `root` has the arguments that mount the files, and `written` is the folder that they are written to.
    `room` is the bytes and the files that it may hold. If it is `full`, no file can grow large.
    """

    def __init__(
        self,
        root: Sequence[str],
        written: Path,
        room: tuple[int, int],
        limits: Limits,
        access: Access,
        full: bool = False,
    ) -> None:
        self._root, self._written, self._room = root, written, room
        self._limits, self._access, self._full = limits, access, full
        self._held = ExitStack()
        self._first: int | None = None
        """A descriptor of the sandbox's first process."""
        self._pid = 0
        self._ended = False
        self._check_disk_at = 0.0

    def run(self, order: Order, listening: Callable[[socket.socket], None] | None = None) -> Ended:
        """`listening` is given a socket that listens on the sandbox's own loopback, at GATEWAY_PORT."""
        with self._held:
            (info, theirs), (waiting, go) = self._pipe(), self._pipe()

            def launched() -> None:
                theirs.close()
                # Bubblewrap closes the pipe once it has written to it, or if it fails.
                with suppress(ValueError, OSError):
                    self._pid = json.loads(info.read())["child-pid"]
                    self._first = os.pidfd_open(self._pid)
                    self._held.callback(os.close, self._first)
                    Path(f"/proc/{self._pid}/oom_score_adj").write_text("1000")
                if listening and self._first is not None:
                    listening(self._listen())
                go.close()

            fds = ("--info-fd", str(theirs.fileno()), "--block-fd", str(waiting.fileno()))
            arguments = [*_protecting_devices(), program() or "bwrap", *fds, *self._arguments(), *SHELL]
            capped = replace(order, stdin=self._caps().encode() + order.stdin)
            refusals = Refusals.so_far()
            try:
                ended = run_shell(
                    "bwrap",
                    arguments,
                    capped,
                    self._watch,
                    stop=self._stop,
                    launched=launched,
                    fds=[theirs.fileno(), waiting.fileno()],
                    variables={"PATH": PATH},
                )
            finally:
                self._stop()
                self._first, self._ended = None, True
        refusals.require_no_more()
        Disk.holding(self._written).require_not_full()
        return ended

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops every process, so that the files can be read and written from outside."""
        stopped: dict[str, int] = {}
        try:
            while not (self._ended or self._processes()):
                time.sleep(0.001)
            while running := self._running():
                for pid in running:
                    with suppress(OSError):
                        if pid not in stopped:
                            stopped[pid] = os.open(f"{self._proc}/{pid}", os.O_RDONLY)
                        signal.pidfd_send_signal(stopped[pid], signal.SIGSTOP)
                time.sleep(0.001)
            yield
        finally:
            for fd in reversed(stopped.values()):
                with suppress(OSError):
                    signal.pidfd_send_signal(fd, signal.SIGCONT)
                os.close(fd)

    def disk_problem(self, used: tuple[int, int]) -> str | None:
        if used[0] > self._room[0]:
            return f"filled the workspace's {self._limits.disk_mb} MiB of disk"
        if used[1] > self._room[1]:
            return f"made more than {MAX_FILES:,} files"
        return None

    @property
    def _proc(self) -> str:
        return f"/proc/{self._pid}/root/proc"

    def _processes(self) -> list[str]:
        """None until the sandbox is set up, since its /proc is the machine's until then."""
        try:
            if self._first is None or Path(self._proc).stat().st_dev == Path("/proc").stat().st_dev:
                return []
        except OSError:
            return []
        return self._numbered("")

    def _numbered(self, folder: str) -> list[str]:
        try:
            return [name for name in os.listdir(f"{self._proc}/{folder}") if name.isdecimal()]  # noqa: PTH208
        except OSError:
            return []

    def _running(self) -> list[str]:
        return [
            pid
            for pid in self._processes()
            if any(self._runs(f"{pid}/task/{thread}") for thread in self._numbered(f"{pid}/task"))
        ]

    def _runs(self, thread: str) -> bool:
        """One that waits in the kernel, as for a stopped child, counts as stopped once it is signalled."""
        with suppress(OSError, KeyError):
            status = self._fields(f"{thread}/status")
            signalled = int(status["ShdPnd"], 16) >> (signal.SIGSTOP - 1) & 1
            return status["State"][0] not in "TtZX" and not (status["State"][0] == "D" and signalled)
        return False

    def _fields(self, file: str) -> dict[str, str]:
        lines = Path(f"{self._proc}/{file}").read_text(errors="replace").splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def _kilobytes(self, file: str, names: Sequence[str], otherwise: int = 0) -> int:
        try:
            fields = self._fields(file)
            return sum(int(fields[name].split()[0]) for name in names)
        except (PermissionError, KeyError):
            return otherwise
        except OSError:
            return 0

    def _too_much_memory(self, processes: Sequence[str]) -> bool:
        """The quick sum counts the pages that a fork shares once for each process, so it is checked."""
        most = self._limits.memory_mb * 1024
        resident = {pid: self._kilobytes(f"{pid}/status", ("RssAnon", "RssShmem")) for pid in processes}
        shares = (
            self._kilobytes(f"{pid}/smaps_rollup", ("Pss_Anon", "Pss_Shmem"), whole)
            for pid, whole in resident.items()
        )
        return sum(resident.values()) > most and sum(shares) > most

    def _watch(self) -> str | None:
        Disk.holding(self._written).require_not_full()
        limits, processes = self._limits, self._processes()
        if len(processes) > limits.processes:
            return f"started more than {limits.processes} processes"
        if self._too_much_memory(processes):
            return f"used more than {limits.memory_mb} MiB of memory"
        began = time.monotonic()
        if began < self._check_disk_at:
            return None
        used = usage_so_far(self._written)
        self._check_disk_at = time.monotonic() + 4 * (time.monotonic() - began)
        return self.disk_problem(used)

    def _stop(self) -> None:
        if self._first is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._first, signal.SIGKILL)

    def _pipe(self) -> tuple[BinaryIO, BinaryIO]:
        out, into = os.pipe()
        return self._held.enter_context(os.fdopen(out, "rb")), self._held.enter_context(os.fdopen(into, "wb"))

    def _listen(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            arguments = [*_LISTEN, *map(str, (self._pid, GATEWAY_PORT, theirs.fileno()))]
            done = subprocess.run(
                arguments, pass_fds=[theirs.fileno()], capture_output=True, text=True, check=False
            )
            if done.returncode:
                raise RunError(
                    "sandbox", f"the gateway cannot listen in the workspace: {done.stderr.strip()[-200:]}"
                )
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def _caps(self) -> str:
        """The kernel's own limits. Root is exempt from that on processes, so `_watch` counts them too."""
        kilobytes = 1024 if self._full else self._room[0] // 1024 + 1024
        processes = 4 * self._limits.processes + 1024
        return f"{{ ulimit -c 0; ulimit -f {kilobytes}; ulimit -u {processes}; }} 2>/dev/null; "

    def _arguments(self) -> list[str]:
        access = self._access
        network, settings = [], [*SETTINGS]
        if access.network:
            network = ["--share-net"]
            settings += NETWORK_SETTINGS
        arguments = [
            *("--unshare-all", *network, "--unshare-user", "--disable-userns"),
            *("--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--hostname", "workspace"),
            # In bubblewrap's own process group, `kill 0` would reach it.
            *("--die-with-parent", "--new-session", "--as-pid-1", *self._root),
            # Root needs no privilege to change the kernel's settings in /proc/sys.
            *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
            *("--size", str(_TMPFS_BYTES), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
            *("--tmpfs", HOST, "--size", str(_TMPFS_BYTES), "--tmpfs", PRIVATE),
        ]
        # Every mount is at the top or under HOST, where no command can put a link in its way.
        for name in PROGRAMS:
            arguments += ["--ro-bind-try", f"/{name}", f"/{name}"]
        for name in settings:
            arguments += ["--ro-bind-try", f"/etc/{name}", f"{HOST}/etc/{name}"]
        for mount in access.mounts:
            arguments += ["--ro-bind", str(mount), access.inside(mount)]
        return [*arguments, "--remount-ro", HOST, "--chdir", "/"]
