"""Starts one guest program in a sandbox of its own."""

import ctypes
import json
import math
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

from misstep.processes.supervisor import Child
from misstep.records.errors import RunError
from misstep.sandbox.limits import Limits
from misstep.sandbox.syscalls import compiled_filter

SCRATCH = "/tmp"
_ENVIRONMENT = {
    "HOME": SCRATCH,
    "LD_LIBRARY_PATH": "/python/lib:/python/lib64",
    "PYTHONHASHSEED": "0",
    "PYTHONHOME": "/python",
    "PYTHONPATH": "/misstep",
    "PYTHONUTF8": "1",
    "TZ": "UTC",
}
_ADDR_NO_RANDOMIZE = 0x0040000


def program() -> str | None:
    return shutil.which("bwrap") if sys.platform == "linux" else None


def start(job: dict[str, Any], limits: Limits, pipes: Sequence[int] = ()) -> Child:
    """The sandbox dies with the calling thread, so call this from one that outlives it."""
    bwrap = program()
    if bwrap is None:
        raise RunError("sandbox", "bubblewrap is not installed")
    caps = {"CPU": max(1, math.ceil(limits.seconds)), "AS": limits.memory, "FSIZE": limits.disk}
    order = json.dumps({**job, "pipes": pipes, "caps": caps}).encode()
    try:
        with _in_memory(order) as stdin, _in_memory(compiled_filter()) as seccomp:
            return Child(
                [bwrap, "--seccomp", str(seccomp.fileno()), *_arguments(limits.disk)],
                _ENVIRONMENT,
                folder=Path("/"),
                stdin=stdin,
                stderr=subprocess.STDOUT,
                fds=[seccomp.fileno(), *pipes],
            )
    except OSError as error:
        raise RunError("sandbox", f"bubblewrap did not start: {error.strerror}") from error


def fix_addresses() -> None:
    """Make this thread's children lay out memory alike, since the order of a set of objects follows it."""
    if sys.platform == "linux":
        personality = ctypes.CDLL(None).personality
        personality(personality(ctypes.c_ulong(0xFFFFFFFF)) | _ADDR_NO_RANDOMIZE)


def _in_memory(data: bytes) -> IO[bytes]:
    file = os.fdopen(os.memfd_create("misstep"), "r+b")
    file.write(data)
    file.seek(0)
    return file


@cache
def _arguments(disk: int) -> list[str]:
    return [
        *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
        *("--hostname", "sandbox", "--die-with-parent", "--as-pid-1"),
        *_read_only(),
        *("--size", str(disk), "--tmpfs", SCRATCH, "--chdir", SCRATCH, "--remount-ro", "/"),
        *("/python/bin/python", "-SPBu", "-c", "from guest.start import main; main()"),
    ]


def _read_only() -> list[str]:
    """The interpreter, its libraries and the guest programs, at paths that are the same on every machine."""
    prefix = Path(sys.base_prefix)
    executable = Path(getattr(sys, "_base_executable", sys.executable))
    mounts = {name: Path(name) for name in ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")}
    mounts |= {f"/python/{name}": prefix / name for name in ("lib", "lib64")}
    mounts["/python/bin/python"] = executable
    # File by file, because an editable install may be a tree of links.
    mounts |= {f"/misstep/guest/{file.name}": file for file in Path(__file__).parent.glob("guest/*.py")}
    arguments = []
    for inside, outside in sorted(mounts.items()):
        if outside.exists():
            arguments += ["--ro-bind", str(outside.resolve()), inside]
    packages = Path(sysconfig.get_path("stdlib")) / "site-packages"
    if packages.is_dir() and not packages.is_symlink() and packages.is_relative_to(prefix):
        hidden = f"/python/{packages.relative_to(prefix)}"
        arguments += ["--tmpfs", hidden, "--remount-ro", hidden]
    return arguments
