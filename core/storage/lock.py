"""Runs that share an output folder claim the parts that they work on, and wait for each other's claims.

A run writes its claim, and then looks at the others. If one is in its way, it takes its own back and tries
again later. So of two runs that want the same thing, at least one sees the other.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import digest
from misstep.storage.location import remote_of, shown
from misstep.storage.remote import Gone, Remote

EVERYTHING = ""
"""A claim on a name covers every name that begins with it."""
PARTITIONS = "partitions/"
LEASE_SECONDS = 30.0
"""At a URL, how long the claims of a run that was killed are still respected."""
_RENEWALS = 6


class Claims:
    """One run's claims, which never wait for each other."""

    def __init__(self, out: Path, say: Callable[[str], None] = lambda message: None, kind: str = "work"):
        """Claims of different kinds never meet."""
        self._out, self._say, self._run = out, say, uuid.uuid4().hex
        remote = remote_of(out)
        self._board: _Locks | _Leases = _Locks(out / ".claims" / kind)
        if remote:
            self._board = _Leases(remote, f".claims/{kind}")

    def presence(self) -> AbstractContextManager[bool]:
        """Keeps only those runs away that want everything."""
        return self.holding([f"runs/{self._run}"])

    @contextmanager
    def holding(self, names: Collection[str], unless: Callable[[], bool] = lambda: False) -> Iterator[bool]:
        """Waits for them. Says False, and holds nothing, if `unless` came true meanwhile."""
        waiting = False
        while not unless():
            with self._board.posted(f"{self._run}-{uuid.uuid4().hex}", names) as own:
                if not any(_overlap(names, theirs) for theirs in self._board.others(self._run, own)):
                    yield True
                    return
            if not waiting:
                self._say(f"Waiting for another build in {shown(self._out)}")
            waiting = True
            time.sleep(self._board.pause * random.uniform(0.5, 1.5))
        yield False


def _overlap(ours: Collection[str], theirs: Collection[str]) -> bool:
    ours, theirs = tuple(ours), tuple(theirs)
    return any(name.startswith(theirs) for name in ours) or any(name.startswith(ours) for name in theirs)


def _text(names: Collection[str]) -> bytes:
    """Empty for everything, so that `clean` needs no room on the disk."""
    return "\n".join(names or ["nothing"]).encode()


class _Locks:
    """In a folder, a claim is a file that counts while its process has a lock on it."""

    pause = 0.2

    def __init__(self, folder: Path) -> None:
        self._folder, self._out = folder, folder.parent.parent
        self._machine = digest(socket.gethostname())

    @contextmanager
    def posted(self, claim: str, names: Collection[str]) -> Iterator[str]:
        path = self._folder / f"{claim}-{self._machine}"
        with ExitStack() as held:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                with one_writer(self._out):
                    held.callback(path.unlink, missing_ok=True)
                    held.callback(path.with_suffix(".lock").unlink, missing_ok=True)
                    held.enter_context(FileLock(path.with_suffix(".lock"), thread_local=False))
                    path.write_bytes(_text(names))
            except OSError as error:
                raise InputError(f"Cannot use {self._out} as the output folder: {error.strerror}.") from None
            yield path.name

    def others(self, run: str, own: str) -> list[list[str]]:
        with one_writer(self._out):
            claims = [path for path in self._folder.iterdir() if not path.suffix]
            return [self._names(path) for path in claims if not path.name.startswith(run)]

    def _names(self, claim: Path) -> list[str]:
        with suppress(Timeout), FileLock(claim.with_suffix(".lock"), blocking=False):
            claim.unlink(missing_ok=True)
            claim.with_suffix(".lock").unlink(missing_ok=True)
        try:
            names = claim.read_text("utf-8").split("\n")
        except FileNotFoundError:
            return []
        if not claim.name.endswith(self._machine):
            # SQLite can share a file only between the processes of one machine.
            return [EVERYTHING]
        return names


class _Leases:
    """At a URL, a claim is a file that counts while its process keeps writing it again."""

    pause = 1.0

    def __init__(self, remote: Remote, folder: str) -> None:
        self._remote, self._folder = remote, folder

    @contextmanager
    def posted(self, claim: str, names: Collection[str]) -> Iterator[str]:
        name, over = f"{self._folder}/{claim}", threading.Event()
        renewed = _renewed.setdefault(self._remote.url, {})

        def write() -> None:
            began = time.time()
            self._remote.write(name, _text(names))
            # A lease that has run out stays so, since another run may have taken its place meanwhile.
            if time.time() - renewed.get(name, began) < LEASE_SECONDS:
                renewed[name] = began

        def renew() -> None:
            while not over.wait(LEASE_SECONDS / _RENEWALS):
                with suppress(MisstepError):
                    write()

        write()
        thread = threading.Thread(target=renew, name="misstep-lease", daemon=True)
        thread.start()
        try:
            yield name
        finally:
            over.set()
            thread.join()
            renewed.pop(name, None)
            with suppress(MisstepError):
                self._remote.remove(name)

    def others(self, run: str, own: str) -> Iterator[list[str]]:
        """Ages are told by the server's clock alone."""
        for name in self._remote.versions(self._folder):
            if name.rpartition("/")[2].startswith((run, ".")):
                continue
            with suppress(Gone):
                if self._remote.modified(own) - self._remote.modified(name) > LEASE_SECONDS + 1:
                    self._remote.remove(name)
                else:
                    yield self._remote.read(name).decode().split("\n")


_renewed: dict[str, dict[str, float]] = {}
"""By URL: when this process last wrote each of its leases."""


def require_leases(remote: Remote) -> None:
    """Stops a process that was asleep or cut off for so long that another may be doing its work."""
    if any(time.time() - at >= LEASE_SECONDS for at in list(_renewed.get(remote.url, {}).values())):
        raise MisstepError(
            f"{remote.url} was out of reach for over {LEASE_SECONDS:.0f} s, so another run may have taken "
            "over. Finished work is kept; the same command carries on."
        )


def one_writer(out: Path) -> AbstractContextManager[object]:
    """For short changes on this machine's disk. A thread that has the lock may take it again."""
    return FileLock(os.path.realpath(out / ".lock"), is_singleton=True)
