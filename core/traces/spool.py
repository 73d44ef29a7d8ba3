"""Values kept in a temporary file by key, so that no import is ever whole in memory."""

import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from misstep.records.compression import compress, decompress
from misstep.sandbox.scratch import new_path


class Spool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows: dict[Any, list[int]] = {}
        self._connection: sqlite3.Connection | None = None

    def __iter__(self) -> Iterator[Any]:
        """The keys, in the order in which they first came."""
        return iter(self._rows)

    def add(self, key: Any, value: object) -> None:
        data = compress(pickle.dumps(value), 1)
        with self._lock:
            row = self._opened().execute("INSERT INTO spool VALUES (?)", [data]).lastrowid
        self._rows.setdefault(key, []).append(row or 0)

    def get(self, key: Any) -> list[Any]:
        with self._lock:
            sql = "SELECT data FROM spool WHERE rowid = ?"
            found = [self._opened().execute(sql, [row]).fetchone()[0] for row in self._rows[key]]
        return [pickle.loads(decompress(data)) for data in found]

    def _opened(self) -> sqlite3.Connection:
        if self._connection is None:
            path = new_path()
            connection = sqlite3.connect(path, check_same_thread=False)
            connection.executescript("PRAGMA journal_mode = OFF; CREATE TABLE spool (data BLOB); BEGIN")
            weakref.finalize(self, path.unlink, missing_ok=True)
            weakref.finalize(self, connection.close)
            self._connection = connection
        return self._connection
