"""Makes Dagster's SQLite history cheap to write to.

Dagster makes a new SQLAlchemy engine for every query, so each statement is compiled anew, and each close
folds the write-ahead log into the database. A run makes hundreds of queries, and there is no setting for it.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import sqlalchemy
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage


@contextmanager
def reusing_engines() -> Iterator[None]:
    """Each query still gets a connection of its own, so locking is as Dagster intends."""
    engines: dict[str, sqlalchemy.Engine] = {}
    with ExitStack() as held:

        def engine_for(url: str, **options: Any) -> sqlalchemy.Engine:
            if url not in engines:
                engines[url] = sqlalchemy.create_engine(url, **options)
                sqlalchemy.event.listen(engines[url], "connect", _without_sync)
                # SQLite folds the log in only when the last connection that has read the file closes.
                idle = held.enter_context(engines[url].connect())
                idle.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
            return engines[url]

        for module in (sqlite_event_log, sqlite_run_storage):
            held.enter_context(patch.object(module, "create_engine", engine_for, create=True))
        yield


def _without_sync(connection: sqlite3.Connection, record: object) -> None:
    """A power cut may lose the last events, but cannot damage the file. No label depends on them."""
    connection.execute("PRAGMA synchronous = NORMAL")
