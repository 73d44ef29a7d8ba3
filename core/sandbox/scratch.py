"""This process's temporary folder, for the files of environments."""

import atexit
import fcntl
import os
import tempfile
import threading
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import psutil

from misstep.environments.workspace.files import remove

_PREFIX = "misstep-files-"
_names = count()
_lock = threading.Lock()


def new_path(ending: str = "") -> Path:
    with _lock:
        return _folder() / f"{next(_names)}{ending}"


def of_live_processes(pattern: str) -> list[Path]:
    """The files of this name in the folders of this user's running processes."""
    with _lock:
        temporary = _folder().parent
    found: list[Path] = []
    for folder in temporary.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if (files := list(folder.glob(pattern))) and not _is_abandoned(folder):
                found += files
    return found


def remove_abandoned() -> None:
    """The folders of this user's processes that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if _is_abandoned(folder):
            with suppress(OSError):
                _remove_unless_held(folder)


def is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return bool(psutil.pid_exists(pid))


def _is_abandoned(folder: Path) -> bool:
    owner = folder.name.removeprefix(_PREFIX).partition("-")[0]
    return owner.isdecimal() and not is_alive(int(owner))


def _remove_unless_held(folder: Path) -> None:
    """An owner in another container has no process here, but it holds a lock."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(fd).st_uid == os.geteuid():
            _hold(fd)
            remove(folder)
    finally:
        os.close(fd)


def _hold(fd: int) -> None:
    """Raises BlockingIOError if another process does. Some file systems have no locks."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if isinstance(error, BlockingIOError):
            raise


@cache
def _folder() -> Path:
    remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-"))
    _hold(os.open(folder, os.O_RDONLY))
    atexit.register(remove, folder)
    return folder
