"""One episode's private copy of a SQLite database: queries within limits, and snapshots."""

import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from misstep.records.errors import RunError
from misstep.sandbox.scratch import new_path

MAX_SECONDS = 10.0
MAX_ROWS = 100
MAX_CHARACTERS = 10_000
MAX_VALUE_BYTES = 2**24
# Less than a snapshot holds, so that a runaway INSERT is the agent's mistake and not an error.
MAX_GROWTH_BYTES = 2**25
MAX_WAIT = 5.0
_BLOCK = 4096
# Those that only read, or that last no longer than the call's own connection.
_PRAGMAS = frozenset(
    {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"}
    | {"foreign_keys", "foreign_key_list", "foreign_key_check", "integrity_check", "data_version"}
)
_COMMENTS = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)", re.S)

Snapshot = tuple[bytes | str, int, dict[int, bytes]]
"""The original's identity, the file's size, and each block that differs from the original's, by offset."""


class SqlMistake(Exception):
    """What is wrong with a statement, as opposed to this machine."""


@dataclass(frozen=True, slots=True)
class Original:
    """The database that an episode starts from."""

    path: Path
    identity: bytes | str
    """Its hash, or all of its bytes if another process would not make the same ones."""


class _Watch:
    """Follows one call of an agent's: its time, whether it writes, and the room on SQLite's disks."""

    def __init__(self, database: Path) -> None:
        # Waiting for a busy machine's cores is not the query's time.
        self._deadline = time.thread_time() + MAX_SECONDS
        self._folders = database.parent, _sorting_folder()
        self.least_free = self._free()
        self.writes = False

    def is_late(self) -> bool:
        self.least_free = min(self.least_free, self._free())
        return time.thread_time() > self._deadline

    def authorize(self, action: int, first: str | None, *others: str | None) -> int:
        """ATTACH and VACUUM INTO would reach other files."""
        self.writes |= action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
        pragma = action == sqlite3.SQLITE_PRAGMA and (first or "").lower() not in _PRAGMAS
        if pragma or action == sqlite3.SQLITE_ATTACH:
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    def _free(self) -> int:
        return min(shutil.disk_usage(folder).free for folder in self._folders)


class Database:
    """One episode's copy of a SQLite database. All of its state is in the file at `path`."""

    def __init__(self, original: Original, path: Path) -> None:
        self._original, self.path = original, path
        self._snapshot: tuple[object, Snapshot] | None = None
        self.broke: RunError | None = None
        """A fault of this machine in an agent's query. It ends the run, even if a user's code caught it."""

    def connect(self) -> sqlite3.Connection:
        """A new connection with no limits. Commit and close it."""
        return sqlite3.connect(f"{self.path.as_uri()}?mode=rw", MAX_WAIT, uri=True)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run one statement of your own, commit it, and return its rows."""
        with closing(self.connect()) as connection, connection:
            return connection.execute(sql, parameters).fetchall()

    def schema(self) -> str:
        rows = self.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*'")
        return "\n".join(f"{sql};" for (sql,) in rows)

    def tables(self) -> dict[str, list[tuple[Any, ...]]]:
        """Every table's rows, sorted, so that two databases with the same contents give equal values."""
        listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        quoted = {name: name.replace('"', '""') for (name,) in self.execute(listed)}
        return {name: sorted(self.execute(f'SELECT * FROM "{q}"'), key=repr) for name, q in quoted.items()}

    def query(self, sql: str) -> str:
        """Run an agent's SQL within the limits, and give the result or the mistake as text."""
        results: list[str] = []
        with self._limited() as (connection, watch):
            try:
                statements = (s for s in _statements(sql) if _COMMENTS.sub("", s).strip("; \t\r\n"))
                results += (_run(connection, statement) for statement in statements)
            except (sqlite3.Error, ValueError) as error:
                results.append(f"Error: {self._mistake(error, watch)}")
            if connection.in_transaction:
                results.append("Error: the transaction was rolled back. COMMIT it in the same call.")
        text = "\n".join(results) or "Error: there is no SQL to run."
        if len(text) > MAX_CHARACTERS:
            return f"{text[:MAX_CHARACTERS]}\n[output cut]"
        return text

    def result(self, sql: str, most: int) -> list[tuple[Any, ...]] | None:
        """The first rows of one statement, within the same limits. None if it is no query."""
        with self._limited() as (connection, watch):
            try:
                cursor = connection.execute(sql)
                return cursor.fetchmany(most) if cursor.description else None
            except (sqlite3.Error, ValueError) as error:
                raise SqlMistake(self._mistake(error, watch)) from None

    @contextmanager
    def _limited(self) -> Iterator[tuple[sqlite3.Connection, _Watch]]:
        watch = _Watch(self.path)
        with closing(self.connect()) as connection:
            connection.isolation_level = None
            page = connection.execute("PRAGMA page_size").fetchone()[0]
            pages = (self._original.path.stat().st_size + MAX_GROWTH_BYTES) // page
            connection.executescript(f"PRAGMA synchronous = OFF; PRAGMA max_page_count = {pages}")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
            connection.set_authorizer(watch.authorize)
            connection.set_progress_handler(watch.is_late, 10_000)
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            yield connection, watch

    @contextmanager
    def original(self) -> Iterator["Database"]:
        """Another private copy of the database as the episode found it, for a grader to compare with."""
        with copy_of(self._original) as database:
            yield database

    def snapshot(self) -> Snapshot:
        with closing(self.connect()) as connection:
            # This fails if a connection has not committed, so that its changes are not silently left out.
            connection.executescript("PRAGMA wal_checkpoint(TRUNCATE); BEGIN IMMEDIATE")
            log = Path(f"{self.path}-wal")
            if log.exists() and log.stat().st_size:
                raise sqlite3.OperationalError("database is locked")
            known = self._unchanged()
            if known:
                return known
            with self.path.open("rb") as file, self._original.path.open("rb") as original:
                blocks = enumerate(iter(lambda: file.read(_BLOCK), b""))
                changed = {n * _BLOCK: block for n, block in blocks if block != original.read(_BLOCK)}
                self._snapshot = self._header(), (self._original.identity, file.tell(), changed)
        return self._snapshot[1]

    def restore(self, snapshot: Snapshot) -> None:
        """Connections that are open see the restored rows."""
        identity, size, changed = snapshot
        if snapshot == self._unchanged():
            return
        if identity != self._original.identity:
            if isinstance(identity, str):
                raise ValueError("the snapshot is of another database. Is it the same every time it is made?")
            self._original = Original(Path(f"{self.path}-original"), identity)
            self._original.path.write_bytes(identity)
        with self.original() as saved:
            with saved.path.open("r+b") as file:
                file.truncate(size)
                for offset, block in changed.items():
                    file.seek(offset)
                    file.write(block)
            with closing(saved.connect()) as source, closing(self.connect()) as target:
                target.execute("PRAGMA synchronous = OFF")
                source.backup(target, progress=_require_unlocked)
        self._snapshot = self._header(), snapshot

    def _header(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(100)

    def _unchanged(self) -> Snapshot | None:
        """The header counts the commits, unless the user's own code has turned on WAL mode."""
        header = self._header()
        in_wal_mode = header[18:19] == b"\2"
        if self._snapshot and self._snapshot[0] == header and not in_wal_mode:
            return self._snapshot[1]
        return None

    def _mistake(self, error: Exception, watch: _Watch) -> str:
        """What the agent did wrong. A fault of this machine is raised again."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_INTERRUPT:
            return f"the query ran for more than {MAX_SECONDS:g} s."
        if code == sqlite3.SQLITE_AUTH:
            return "ATTACH, VACUUM and this PRAGMA are not allowed."
        # SQLite gives one code for a full disk and for the limit, and has freed the room by now.
        needed = self._original.path.stat().st_size + 2 * MAX_GROWTH_BYTES
        if code == sqlite3.SQLITE_FULL and watch.writes and watch.least_free > needed:
            return f"the database may grow by at most {MAX_GROWTH_BYTES // 2**20} MiB."
        broken = ("FULL", "IOERR", "CANTOPEN", "CORRUPT", "NOTADB", "NOMEM", "BUSY")
        if code in (getattr(sqlite3, f"SQLITE_{name}") for name in broken):
            self.broke = RunError("environment", f"SQLite failed on this machine: {error}")
            raise error
        return str(error)


@contextmanager
def copy_of(original: Original) -> Iterator[Database]:
    path = new_path(".sqlite")
    try:
        yield Database(original, shutil.copyfile(original.path, path))
    finally:
        for ending in ("", "-journal", "-wal", "-shm", "-original"):
            Path(f"{path}{ending}").unlink(missing_ok=True)


def _require_unlocked(status: int, *pages: int) -> None:
    """A backup would wait for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError("database is locked")


def _sorting_folder() -> str:
    """Where SQLite puts its temporary files, by its own documented order."""
    folders = (os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp", "/usr/tmp", "/tmp")
    return next((folder for folder in folders if folder and os.access(folder, os.W_OK | os.X_OK)), ".")


def _statements(sql: str) -> Iterator[str]:
    statement = ""
    for piece in sql.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement[:-1]


def _run(connection: sqlite3.Connection, statement: str) -> str:
    before = connection.total_changes
    with closing(connection.execute(statement)) as cursor:
        if cursor.description is None:
            changed = connection.total_changes - before
            return f"OK. {changed} {'row' if changed == 1 else 'rows'} changed."
        lines = [" | ".join(column[0] for column in cursor.description)]
        for number, row in enumerate(cursor):
            if number == MAX_ROWS:
                return "\n".join([*lines, f"[more than {MAX_ROWS} rows]"])
            lines.append(" | ".join("NULL" if v is None else str(v) for v in row)[:MAX_CHARACTERS])
    if len(lines) == 1:
        lines.append("[no rows]")
    return "\n".join(lines)
