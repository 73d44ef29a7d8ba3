"""Removes entries from the journal. What they cost stays counted."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import orjson

from misstep.storage import shrinking
from misstep.storage.journal import Journal
from misstep.storage.journal_file import JournalFile, distinct_values, explained
from misstep.storage.packing import FILE_OF, PACK

_OLD_OWNERS = """
    SELECT DISTINCT owner FROM blob_owners
    WHERE substr(owner, 1, length(:domain) + 1) = :domain || '/' AND owner <> :kept"""
_OLD = "(SELECT value FROM json_each(:old))"
_OF_OLD_CODE = f":domain || '/' || code IN {_OLD}"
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
_POINTING = {"results": FILE_OF.format("output"), "episodes": FILE_OF.format("result")}
_COUNTED = {"calls": f"iif(key GLOB '{PACK}*', alias, 1)"}


def forget_domain(journal: Journal, domain: str, scopes: Iterable[str]) -> None:
    """The first file has other domains' entries too. `scopes` are this domain's."""
    for file in journal.files(domain):
        if file is journal.first:
            rows = {(scope,) for scope in scopes}
            rows.update(file.rows("SELECT scope FROM results WHERE domain = ?", (domain,)))
        else:
            rows = set(file.rows("SELECT scope FROM scopes"))
        with file.transaction() as database:
            for table in ("results", "episodes", "branches", "tool_results", "calls"):
                database.executemany(f"DELETE FROM {table} WHERE scope = ?", rows)
        file.note_edit()
    remove_blobs(journal, domain)


def unused_run_files(journal: Journal) -> list[Path]:
    used: set[str] = set()
    for file in journal.files():
        used |= _run_files_of(file, dict.fromkeys(_POINTING, "false"))
    return [path for path in journal.run_files.stored() if path.stem not in used]


def _run_files_of(file: JournalFile, unused: Mapping[str, str]) -> set[str]:
    """`unused` has a condition for each table, for the rows that do not count."""
    return {
        name
        for table, column in _POINTING.items()
        for (name,) in file.rows(f"SELECT DISTINCT {column} FROM {table} WHERE NOT ({unused[table]})")
    }


def remove_blobs(journal: Journal, domain: str, but_of: str = "") -> None:
    """Removes the blobs of a domain's other code. Its runs go first, since they could no longer be forked."""
    named = {"domain": domain, "kept": but_of}
    old = [owner for (owner,) in journal.first.rows(_OLD_OWNERS, named)]
    if not old:
        return
    named["old"] = orjson.dumps(old).decode()
    for file in journal.files(domain):
        with file.transaction() as database:
            for statement in _REMOVE_OLD:
                database.execute(statement, named)
        file.note_edit()
    with journal.first.transaction() as database:
        database.execute(f"DELETE FROM blob_owners WHERE owner IN {_OLD}", named)
        database.execute("DELETE FROM blobs WHERE name NOT IN (SELECT name FROM blob_owners)")


def keep_only(
    journal: Journal, codes: Mapping[str, str], owners: Collection[str], dry_run: bool
) -> tuple[dict[str, int], int]:
    """`codes` has the code version of each scope. Returns the other rows' counts, and the bytes freed."""
    rows, size, used = Counter[str](), 0, set[str]()
    for file in journal.files():
        own = codes
        if file is not journal.first:
            own = {
                name: codes[name] for name in distinct_values(file.path, "scopes", "scope") if name in codes
            }
        with explained(file.path):
            _list_kept(file, own, owners)
            used |= _run_files_of(file, {table: _UNUSED[table][2] for table in _POINTING})
            counts, freed = _remove_unused(file, dry_run)
        rows.update(counts)
        size += freed
    size += sum(path.stat().st_size for path in journal.run_files.stored() if path.stem not in used)
    del rows["blob_owners"]
    return dict(rows), size


def _list_kept(file: JournalFile, codes: Mapping[str, str], owners: Collection[str]) -> None:
    database = file.database
    database.execute("PRAGMA temp_store = MEMORY")
    with database:
        database.execute("CREATE TEMP TABLE kept (scope, code, PRIMARY KEY (scope, code))")
        database.execute("CREATE TEMP TABLE kept_owners (owner)")
        database.executemany("INSERT INTO kept VALUES (?, ?)", codes.items())
        database.executemany("INSERT INTO kept_owners VALUES (?)", [(owner,) for owner in owners])


def _remove_unused(file: JournalFile, dry_run: bool) -> tuple[dict[str, int], int]:
    rows, size = {}, 0
    for table, (key, column, unused) in _UNUSED.items():
        totals = f"total({_COUNTED.get(table, 1)}), total(length({column}))"
        [(count, more)] = file.rows(f"SELECT {totals} FROM {table} WHERE {unused}")
        rows[table] = int(count)
        size += int(more)
        if not dry_run:
            shrinking.delete_rows(file.database, file.path, table, key, unused)
    if dry_run:
        return rows, size
    if not shrinking.shrink(file.database, file.path):
        size = 0
    if any(rows.values()):
        file.note_edit()
    return rows, size
