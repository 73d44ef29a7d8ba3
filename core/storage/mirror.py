"""Keeps a working copy the same as its URL, which is the truth. A local folder needs none of this."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from misstep.records.errors import InputError, MisstepError
from misstep.storage.files import explained_writes
from misstep.storage.location import out_folder, remote_of
from misstep.storage.lock import Claims, one_writer, require_leases
from misstep.storage.remote import Gone, Remote
from misstep.storage.segments import SEGMENTS
from misstep.storage.working_copy import (
    FIRST_JOURNAL,
    POINTER,
    WorkingCopy,
    latest_name,
    segments_in,
    working_copy,
)

SEND_EVERY = 0.5
"""Seconds between the journal's segments."""
FETCH_EVERY = 5.0
"""The least seconds between two looks at what other runs have spent."""
_RELEASE = re.compile(r"(?P<out>.+?://.+?)(/latest|/releases/(?P<name>v[\w-]+))?", re.DOTALL)
_TRIES = 5
_changing: set[Path] = set()


def pull(out: Path, *under: str) -> None:
    """Fetches these files or folders. By default that is all but the data of older releases."""
    remote = remote_of(out)
    if remote is None:
        return
    for _ in range(_TRIES):
        # Another run may remove a file that has just been listed.
        with suppress(Gone), working_copy(out, remote) as copy:
            if under:
                for each in under:
                    copy.pull(each, copy.listing(each))
            else:
                copy.pull_all()
            return
    raise MisstepError(f"The files of {remote.url} keep changing while they are read. Try again.")


@contextmanager
def changing(out: Path, *paths: Path) -> Iterator[None]:
    """What the block does to these files or folders is then done at the URL, in this order.

    A change inside another is part of that one, and goes up with it.
    """
    remote = remote_of(out)
    if remote is None:
        yield
        return
    with one_writer(out):
        if out in _changing:
            yield
            return
        _changing.add(out)
        try:
            yield
        finally:
            _changing.remove(out)
        require_leases(remote)
        with working_copy(out, remote) as copy:
            copy.send_segments()
            for path in paths:
                copy.push(path.relative_to(out).as_posix())


def push_if_written(out: Path, name: str) -> None:
    """For a file that is only for the user to read, and that no run fetches."""
    remote = remote_of(out)
    if remote and (out / name).exists():
        with working_copy(out, remote) as copy:
            if copy.was_written(name):
                copy.push(name)


@contextmanager
def editing(out: Path, name: str) -> Iterator[None]:
    """For a small file that every run may read, change and write."""
    remote = remote_of(out)
    if remote is None:
        with explained_writes(out / name):
            out.mkdir(parents=True, exist_ok=True)
        with one_writer(out):
            yield
        return
    with one_writer(out), Claims(out, kind="edits").holding([name]):
        pull(out, name)
        yield
        with working_copy(out, remote) as copy:
            copy.push(name)


@contextmanager
def sending(out: Path) -> Iterator[None]:
    """Uploads the journal's changes as they are made, and fetches what other runs spend."""
    remote = remote_of(out)
    if remote is None:
        yield
        return
    with (
        sent_at_the_end(out),
        _repeating(partial(_send, out, remote), SEND_EVERY, rest=0),
        _repeating(partial(_fetch_spending, out, remote), FETCH_EVERY, rest=10),
    ):
        yield


@contextmanager
def _repeating(work: Callable[[], None], seconds: float, rest: float) -> Iterator[None]:
    """In a thread. Between turns it waits `seconds`, or `rest` times as long as the last turn took."""
    over = threading.Event()

    def repeat() -> None:
        took = 0.0
        while not over.wait(max(seconds, rest * took)):
            began = time.monotonic()
            # Nothing is lost, and the next landing reports a problem that lasts.
            with suppress(MisstepError):
                work()
            took = time.monotonic() - began

    thread = threading.Thread(target=repeat, name="misstep-journal", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _fetch_spending(out: Path, remote: Remote) -> None:
    whole = remote.versions(FIRST_JOURNAL).get(FIRST_JOURNAL, "")
    segments = segments_in(remote.versions(FIRST_JOURNAL + SEGMENTS))[FIRST_JOURNAL]
    # A run that has replaced the whole file meanwhile has removed segments too.
    if segments and remote.versions(FIRST_JOURNAL).get(FIRST_JOURNAL, "") == whole:
        with working_copy(out, remote) as copy:
            copy.pull_spending(whole, segments)


@contextmanager
def sent_at_the_end(out: Path) -> Iterator[None]:
    """Leaves the URL with all of the journal, for the next run."""
    remote = remote_of(out)
    try:
        yield
    finally:
        if remote:
            _send(out, remote)


def _send(out: Path, remote: Remote) -> None:
    with one_writer(out):
        require_leases(remote)
        WorkingCopy(out, remote).send_segments()


def fetch_release(url: str) -> Path:
    """`url` is an output folder's or a published dataset's, and may end in `latest` or `releases/NAME`."""
    found = _RELEASE.fullmatch(url)
    assert found
    out, name = out_folder(found["out"]), found["name"]
    if name is None:
        pull(out, POINTER)
        name = latest_name(out)
    if name:
        pull(out, f"releases/{name}")
    if not (name and (out / "releases" / name / "manifest.json").exists()):
        raise InputError(f"{url} is not a release: it has no manifest.json. Try URL/latest, after a build.")
    return out / "releases" / name
