"""Gives a SQLite file's unused room back to the disk, even to one that is nearly full.

Every change goes through the file's log first. So the work is done in steps that fit the disk's free room,
and the log is emptied after each.
"""

import shutil
import sqlite3
from pathlib import Path

# The most that deleting one row, or moving one page, is taken to add to the log.
_LOGGED_BYTES = 2**16
_INCREMENTAL = 2


def delete_rows(database: sqlite3.Connection, path: Path, table: str, key: str, condition: str) -> None:
    # Otherwise some builds of SQLite overwrite all that is deleted, through the log.
    database.execute("PRAGMA secure_delete = FAST")
    keys = database.execute(f"SELECT {key} FROM {table} WHERE {condition}").fetchall()
    marks = ", ".join("?" for _ in key.split(","))
    done = 0
    while done < len(keys):
        step = _next_step(database, path)
        with database:
            database.executemany(f"DELETE FROM {table} WHERE ({key}) = ({marks})", keys[done : done + step])
        done += step


def shrink(database: sqlite3.Connection, path: Path) -> bool:
    """Says whether it could."""
    if _setting(database, "auto_vacuum") != _INCREMENTAL:
        return _write_again(database)
    while _setting(database, "freelist_count"):
        database.executescript(f"PRAGMA incremental_vacuum({_next_step(database, path)})")
    return True


def _write_again(database: sqlite3.Connection) -> bool:
    """A file of an earlier version shrinks only by a copy. Without room for one, it reuses its free pages."""
    try:
        database.executescript("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        return False
    return True


def _next_step(database: sqlite3.Connection, path: Path) -> int:
    """Empties the log, and says how many rows or pages the disk then has room for."""
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return max(shutil.disk_usage(path).free // _LOGGED_BYTES, 1)


def _setting(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])
