"""The journal: every finished call, episode and job, so that no build pays for one twice."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from misstep.labelling.stages.base import StageOutput
from misstep.models.journalling import JournalBatch, Scope
from misstep.models.usage import USAGE_FIELDS, Spending, Usage
from misstep.records import Searched
from misstep.records.errors import TRANSIENT, InputError, MisstepError
from misstep.storage import shrinking

JOURNAL_VERSION = 4
Watch = Callable[[list[bytes]], None]
"""Is shown the replies, records and files that are about to be stored."""

_USAGE = ", ".join(f"{name} INTEGER" for name in USAGE_FIELDS)
TABLES = (
    """CREATE TABLE IF NOT EXISTS calls (
        scope TEXT, key TEXT, reply BLOB NOT NULL, alias TEXT, episode TEXT, PRIMARY KEY (scope, key))""",
    """CREATE TABLE IF NOT EXISTS tool_results (
        scope TEXT, episode TEXT, key TEXT, result BLOB, PRIMARY KEY (scope, episode, key))""",
    """CREATE TABLE IF NOT EXISTS episodes (
        scope TEXT, key TEXT, code TEXT, version TEXT, result BLOB, PRIMARY KEY (scope, key))""",
    """CREATE TABLE IF NOT EXISTS results (
        scope TEXT, stage TEXT, domain TEXT, key TEXT, retry INTEGER, output BLOB,
        PRIMARY KEY (scope, stage))""",
    "CREATE TABLE IF NOT EXISTS branches (name TEXT PRIMARY KEY, scope TEXT, code TEXT, steps BLOB)",
    "CREATE INDEX IF NOT EXISTS branches_by_scope ON branches (scope, code)",
    "CREATE TABLE IF NOT EXISTS blobs (name TEXT PRIMARY KEY, data BLOB)",
    "CREATE TABLE IF NOT EXISTS blob_owners (name TEXT, owner TEXT, PRIMARY KEY (name, owner)) WITHOUT ROWID",
    f"CREATE TABLE IF NOT EXISTS usage (model TEXT, stage TEXT, {_USAGE}, PRIMARY KEY (model, stage))",
    f"""CREATE TABLE IF NOT EXISTS partition_usage (
        partition TEXT, stage TEXT, model TEXT, {_USAGE}, PRIMARY KEY (partition, stage, model))""",
)
# The calls of an episode that has finished are not needed again.
_CALLS = """
    SELECT key, alias, reply FROM calls WHERE scope = :name AND (episode IS NULL
        OR episode NOT IN (SELECT key FROM episodes WHERE scope = :name AND version = :version))"""
_OTHER_ENTRIES = """
    SELECT key, result FROM tool_results WHERE scope = :name
    UNION ALL SELECT key, result FROM episodes WHERE scope = :name AND code = :code"""
_OLD_OWNERS = """
    SELECT owner FROM blob_owners
    WHERE substr(owner, 1, length(:domain) + 1) = :domain || '/' AND owner <> :kept"""
_OF_OLD_CODE = f":domain || '/' || code IN ({_OLD_OWNERS})"
# Another domain may have the same code.
_REMOVE_OLD = (
    f"""DELETE FROM results WHERE domain = :domain
        AND scope IN (SELECT scope FROM episodes WHERE {_OF_OLD_CODE})
        AND scope NOT IN (SELECT scope FROM episodes WHERE :domain || '/' || code = :kept)""",
    *(
        f"""DELETE FROM {table} WHERE {_OF_OLD_CODE}
            AND scope NOT IN (SELECT scope FROM results WHERE domain <> :domain)"""
        for table in ("episodes", "branches")
    ),
    f"DELETE FROM blob_owners WHERE owner IN ({_OLD_OWNERS})",
)
_NO_TASK = "scope NOT IN (SELECT scope FROM kept)"
_OTHER_CODE = "NOT EXISTS (SELECT 1 FROM kept WHERE kept.scope = {0}.scope AND kept.code = {0}.code)"
# Each table's key, its largest column, and its unused rows. A table comes before those that it refers to.
# A task's replies stay, since new code may ask the same.
_UNUSED = {
    "calls": ("scope, key", "reply", _NO_TASK),
    "tool_results": ("rowid", "result", _NO_TASK),
    "results": ("rowid", "output", _NO_TASK),
    "episodes": ("rowid", "result", _OTHER_CODE.format("episodes")),
    "branches": ("rowid", "steps", _OTHER_CODE.format("branches")),
    "blobs": ("rowid", "data", "name NOT IN (SELECT name FROM blob_owners WHERE owner IN kept_owners)"),
    "blob_owners": ("name, owner", "name", "owner NOT IN kept_owners"),
}
_ADDING = f"{', ?' * len(USAGE_FIELDS)}) ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in USAGE_FIELDS
)


class Journal:
    """A scope holds the entries of one stage on one task, which travel to a worker with that job."""

    def __init__(self, path: Path, read_only: bool = False, watch: Watch = lambda values: None) -> None:
        self._path, self._watch = path, watch
        with explained(self._path):
            if read_only:
                self._db = _connect_to_read(path)
                self._version()
                return
            self._db = sqlite3.connect(path, timeout=60)
            if self._version() == 0:
                self._create()
            if self._version() < JOURNAL_VERSION:
                raise InputError(f"An earlier Misstep wrote {path}. Run `misstep build`, which migrates it.")
            self._db.execute("PRAGMA synchronous = NORMAL")

    def entries(self, scope: Scope) -> dict[str, bytes]:
        """What a job takes to its worker."""
        named = {"name": scope.name, "code": scope.code, "version": scope.version}
        with explained(self._path):
            found = dict(self._db.execute(_OTHER_ENTRIES, named))
            for key, alias, reply in self._db.execute(_CALLS, named):
                found[key] = found[alias or key] = reply
            return found

    def write(self, batch: JournalBatch) -> None:
        rows = (*batch.calls, *batch.tool_results, *batch.branches, *batch.episodes, batch.blobs.values())
        self._watch([value for row in rows for value in row if isinstance(value, bytes)])
        with explained(self._path), self._db:
            many = self._db.executemany
            many("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", batch.calls)
            many("INSERT OR IGNORE INTO blobs VALUES (?, ?)", batch.blobs.items())
            many("INSERT OR IGNORE INTO blob_owners (owner, name) VALUES (?, ?)", batch.blob_owners)
            many("INSERT OR IGNORE INTO tool_results VALUES (?, ?, ?, ?)", batch.tool_results)
            many("INSERT OR IGNORE INTO branches VALUES (?, ?, ?, ?)", batch.branches)
            many("INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?, ?)", batch.episodes)
            many("DELETE FROM tool_results WHERE scope = ? AND episode = ?", [e[:2] for e in batch.episodes])
            for into, usage in (
                ("usage VALUES (?, ?", batch.spending),
                ("partition_usage VALUES (?, ?, ?", batch.by_partition),
            ):
                many(f"INSERT INTO {into}{_ADDING}", [(*key, *use.counts) for key, use in usage.items()])

    def keep(self, domain: str, scope: str, stage: str, key: str, output: StageOutput) -> None:
        """One stage's records for one task. `key` names all that they were made from."""
        row = (scope, stage, domain, key, worth_retrying(output), output.to_bytes())
        self._watch([row[-1]])
        with explained(self._path), self._db:
            self._db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", row)

    def result(self, scope: str, stage: str, key: str) -> StageOutput | None:
        """None if the records were made from something else, or have errors that another try might fix."""
        sql = "SELECT output FROM results WHERE scope = ? AND stage = ? AND key = ? AND NOT retry"
        with explained(self._path):
            row = self._db.execute(sql, (scope, stage, key)).fetchone()
        return StageOutput.from_bytes(row[0]) if row else None

    def latest(self, scope: str, stage: str) -> StageOutput:
        return StageOutput.from_bytes(self._outputs(scope, stage)[0])

    def searches(self, scope: str, stage: str) -> list[Searched]:
        """Those of the latest records, if there are any."""
        return [
            each for data in self._outputs(scope, stage) for each in StageOutput.from_bytes(data).searches
        ]

    def _outputs(self, scope: str, stage: str) -> list[bytes]:
        sql = "SELECT output FROM results WHERE scope = ? AND stage = ?"
        with explained(self._path):
            return [output for (output,) in self._db.execute(sql, (scope, stage))]

    def blobs(self, names: Iterable[str]) -> dict[str, bytes | None]:
        with explained(self._path):
            return read_blobs(self._db, names)

    def branch(self, name: str) -> bytes | None:
        with explained(self._path):
            row = self._db.execute("SELECT steps FROM branches WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def forget(self, domain: str, scopes: Iterable[str]) -> None:
        """Remove a domain's entries. What they cost stays counted."""
        with explained(self._path), self._db:
            known = self._db.execute("SELECT scope FROM results WHERE domain = ?", (domain,)).fetchall()
            rows = {*known, *((scope,) for scope in scopes)}
            for table in ("results", "episodes", "branches", "tool_results", "calls"):
                self._db.executemany(f"DELETE FROM {table} WHERE scope = ?", rows)
        self.remove_blobs(domain)

    def remove_blobs(self, domain: str, but_of: str = "") -> None:
        """Those of a domain's other code. Its runs go too, since they can no longer be forked."""
        named = {"domain": domain, "kept": but_of}
        with explained(self._path), self._db:
            if self._db.execute(f"{_OLD_OWNERS} LIMIT 1", named).fetchall():
                for statement in _REMOVE_OLD:
                    self._db.execute(statement, named)
                self._db.execute("DELETE FROM blobs WHERE name NOT IN (SELECT name FROM blob_owners)")

    def keep_only(
        self, scopes: Iterable[tuple[str, str]], owners: Iterable[str], dry_run: bool
    ) -> tuple[dict[str, int], int]:
        """`scopes` has names and code versions. Returns the other rows' counts, and the bytes freed."""
        rows, size = {}, 0
        with explained(self._path):
            self._db.execute("PRAGMA temp_store = MEMORY")
            with self._db:
                self._db.execute("CREATE TEMP TABLE kept (scope, code, PRIMARY KEY (scope, code))")
                self._db.execute("CREATE TEMP TABLE kept_owners (owner)")
                self._db.executemany("INSERT OR IGNORE INTO kept VALUES (?, ?)", scopes)
                self._db.executemany("INSERT INTO kept_owners VALUES (?)", [(owner,) for owner in owners])
            for table, (key, column, unused) in _UNUSED.items():
                sql = f"SELECT count(*), total(length({column})) FROM {table} WHERE {unused}"
                rows[table], more = self._db.execute(sql).fetchone()
                size += int(more)
                if not dry_run:
                    shrinking.delete_rows(self._db, self._path, table, key, unused)
            if not dry_run and not shrinking.shrink(self._db, self._path):
                size = 0
        del rows["blob_owners"]
        return rows, size

    def spending(self) -> Spending:
        """Everything that this folder's builds have spent."""
        with explained(self._path):
            rows = self._db.execute("SELECT * FROM usage ORDER BY model, stage")
            return {(model, stage): Usage(*counts) for model, stage, *counts in rows}

    def spending_on(self, partition: str) -> Spending:
        sql = f"SELECT model, stage, {', '.join(USAGE_FIELDS)} FROM partition_usage WHERE partition = ?"
        with explained(self._path):
            rows = self._db.execute(sql, (partition,))
            return {(model, stage): Usage(*counts) for model, stage, *counts in rows}

    def close(self) -> None:
        self._db.close()

    def _version(self) -> int:
        version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > JOURNAL_VERSION:
            raise InputError(f"{self._path} has format version {version}. Upgrade Misstep to use it.")
        return version

    def _create(self) -> None:
        # So that the file can shrink without being copied.
        self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        self._db.execute("PRAGMA journal_mode = WAL")
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            for statement in TABLES:
                self._db.execute(statement)
            self._db.execute(f"PRAGMA user_version = {JOURNAL_VERSION}")


@contextmanager
def explained(journal: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise MisstepError(
            f"Cannot use the journal {journal}: {error}. What it holds is safe; "
            "free some space or fix the folder, then run the same command."
        ) from error
    except sqlite3.DatabaseError as error:
        raise MisstepError(
            f"The journal {journal} is damaged: {error}. Move it away and run the same command; "
            "landed partitions are kept, and only unlanded calls are repeated."
        ) from error


def worth_retrying(output: StageOutput) -> bool:
    """An explanation that a server or the budget prevented is no error, but the next build asks for it."""
    if any(check.retry for check in output.checks):
        return True
    problems = [each.problem for each in output.explanations]
    return any(kind in TRANSIENT for kind in (*problems, *(kind for kind, _ in output.errors)))


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """Writes nothing, so the disk may be full or read-only.

    A journal that is in use has a log beside it. SQLite would make one, unless told that nothing changes.
    """
    path = path.resolve()
    in_use = path.with_name(f"{path.name}-wal").exists()
    return sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={int(not in_use)}", timeout=60, uri=True)


def read_blobs(database: sqlite3.Connection, names: Iterable[str]) -> dict[str, bytes | None]:
    sql = "SELECT (SELECT data FROM blobs WHERE name = ?)"
    return {name: database.execute(sql, (name,)).fetchone()[0] for name in names}


def stored_values(path: Path, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
    """From a journal that is only read. One that is missing or damaged has none."""
    try:
        with closing(_connect_to_read(path)) as database:
            yield from database.execute(f"SELECT {columns} FROM {table}")
    except sqlite3.Error:
        return


def all_values(path: Path) -> Iterator[bytes]:
    """Every reply, record and file that a journal holds."""
    for table in ("calls", "tool_results", "episodes", "results", "branches", "blobs"):
        for row in stored_values(path, table, "*"):
            yield from (value for value in row if isinstance(value, bytes))


def blobs_in(path: Path, names: Sequence[str]) -> dict[str, bytes | None]:
    """From a journal that is only read. One that is missing or damaged has none."""
    try:
        with closing(_connect_to_read(path)) as database:
            return read_blobs(database, names)
    except sqlite3.Error:
        return dict.fromkeys(names)
