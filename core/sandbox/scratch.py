"""This process's temporary folder, for the files of environments."""

import atexit
import fcntl
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import psutil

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
            files = list(folder.glob(pattern))
            if files and not _is_abandoned(folder):
                found += files
    return found


def remove_abandoned() -> None:
    """The folders of this user's processes that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if _is_abandoned(folder):
            with suppress(OSError):
                _remove_unless_held(folder)


def remove(folder: Path) -> None:
    """Deletes a folder, whatever its permissions and its depth."""
    try:
        _remove_tree(str(folder))
    except OSError:
        if os.path.lexists(folder):  # Its paths may be too long for the kernel.
            subprocess.run(["chmod", "-R", "u+rwx", "--", folder], capture_output=True, check=False)
            subprocess.run(["rm", "-rf", "--", folder], capture_output=True, check=False)


def _remove_tree(top: str) -> None:
    """Paths are strings here, since pathlib doubles the time that a large tree takes."""
    folders = [top]
    for folder in folders:
        os.chmod(folder, 0o700)  # noqa: PTH101
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                os.unlink(entry.path)  # noqa: PTH108
    for folder in reversed(folders):
        os.rmdir(folder)  # noqa: PTH106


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
    except BlockingIOError:
        raise
    except OSError:
        pass


@cache
def _folder() -> Path:
    remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-"))
    _hold(os.open(folder, os.O_RDONLY))
    atexit.register(remove, folder)
    return folder
