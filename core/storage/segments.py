"""Keeps a journal file at a URL: as one whole file, and as small segments with the changes made since.

Each change has a number, above that of every change that its writer knew of. A file remembers the last
number that it has from each writer, so a change counts once, however often it is sent or fetched.
"""

import sqlite3
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack

from misstep.records.compression import ZstdError, compress, decompress
from misstep.records.errors import MisstepError
from misstep.storage import lock
from misstep.storage.journal_file import JOURNAL_VERSION, JournalFile, distinct_values, explained, version_of
from misstep.storage.remote import Remote

SEGMENTS = ".segments"
"""Follows a journal file's name, to name the folder of its segments."""
_AT_ONCE = 16


class Segments:
    """Of one journal file. Its methods need the working copy's `one_writer`."""

    def __init__(self, remote: Remote, out: Path, name: str) -> None:
        self._remote, self._name, self._path = remote, name, out / name

    def send(self) -> None:
        """Uploads the changes that only this machine has."""
        with closing(JournalFile(self._path, shared=True)) as file:
            unsent = file.rows("SELECT writer, number, change FROM unsent ORDER BY number")
            for writer, run in groupby(unsent, key=lambda row: row[0]):
                changes = [row[1:] for row in run]
                last = changes[-1][0]
                name = f"{self._name}{SEGMENTS}/{last:012d}-{writer}"
                self._remote.write(name, compress(msgpack.packb(changes), 1))
                file.change("DELETE FROM unsent WHERE writer = ? AND number <= ?", (writer, last))

    def send_whole(self, segments: Iterable[str]) -> None:
        """Uploads the file in place of those of these segments that it has."""
        with closing(JournalFile(self._path, shared=True)) as file, self._scratch() as scratch:
            applied = file.applied()
            file.change("VACUUM INTO ?", (f"{scratch}/whole",))
            self._remote.upload(self._name, Path(scratch, "whole"))
        self._remote.remove(*(name for name in segments if _is_in(name, applied)))

    def is_made_of(self, segments: Iterable[str]) -> bool:
        """False if the file has changes that the URL has lost, as when a user has emptied it."""
        applied = distinct_values(self._path, "applied", "writer")
        unsent = distinct_values(self._path, "unsent", "writer")
        return applied - unsent <= {name.rpartition("-")[2] for name in segments}

    def fetch(self, segments: Iterable[str]) -> None:
        """Applies those that the file lacks."""
        with closing(JournalFile(self._path, shared=True)) as file, file.transaction():
            self._apply(file, segments)

    def fetch_whole(self, segments: Iterable[str], has_whole: bool) -> None:
        """Gives the file what the URL has, and what running builds have yet to send. It may be open."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._scratch() as scratch:
            whole = Path(scratch, "whole")
            if has_whole:
                self._remote.download(self._name, whole)
            if {version_of(whole), version_of(self._path)} - {0, JOURNAL_VERSION}:
                # Nothing has a journal of another format open.
                self._path.unlink(missing_ok=True)
            if has_whole and not self._path.exists():
                whole.replace(self._path)
                if version_of(self._path) == JOURNAL_VERSION:
                    with closing(JournalFile(self._path, shared=True)) as file:
                        file.change("DELETE FROM unsent")
                    self.fetch(segments)
                return
            JournalFile(whole, shared=True).close()
            with closing(JournalFile(self._path, shared=True)) as file:
                self._restore(file, whole, segments)

    def _restore(self, file: JournalFile, whole: Path, segments: Iterable[str]) -> None:
        file.change("ATTACH ? AS whole", (str(whole),))
        tables = file.rows("SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name <> 'unsent'")
        with file.transaction() as database:
            for (table,) in tables:
                database.execute(f'DELETE FROM main."{table}"')
                database.execute(f'INSERT INTO main."{table}" SELECT * FROM whole."{table}"')
            self._apply(file, segments)
            # What a killed run left must not come back after a `--redo`.
            database.execute("DELETE FROM unsent WHERE made < ?", (time.time() - lock.LEASE_SECONDS,))
            for writer, number, change in file.rows("SELECT writer, number, change FROM unsent ORDER BY 2"):
                file.apply(writer, number, change)

    def _apply(self, file: JournalFile, segments: Iterable[str]) -> None:
        applied = file.applied()
        names = sorted(name for name in segments if not _is_in(name, applied))
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            for start in range(0, len(names), _AT_ONCE):
                some = names[start : start + _AT_ONCE]
                for name, data in zip(some, threads.map(self._remote.read, some), strict=True):
                    self._apply_one(file, name, data)

    def _apply_one(self, file: JournalFile, name: str, data: bytes) -> None:
        with explained(self._path):
            try:
                for number, change in msgpack.unpackb(decompress(data)):
                    file.apply(name.rpartition("-")[2], number, change)
            except (ZstdError, ValueError, TypeError, KeyError, sqlite3.ProgrammingError):
                raise MisstepError(
                    f"{self._remote.url}/{name} is damaged. Delete it and run the same command; "
                    "only the calls that it held are repeated."
                ) from None

    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix=".draft", dir=self._path.parent)


def _is_in(segment: str, applied: dict[str, int]) -> bool:
    number, _, writer = segment.rpartition("/")[2].partition("-")
    return int(number) <= applied.get(writer, 0)
