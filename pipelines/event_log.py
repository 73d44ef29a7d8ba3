"""Dagster's SQLite event log, for a process that writes many events to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage


class KeptEnginesEventLog(SqliteEventLogStorage):
    """Dagster's own makes a new engine for each query, and so compiles each statement again every time."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in self._engines:
            # That makes the database, if it is new.
            with super()._connect(shard):
                url = self.conn_string_for_shard(shard)
                self._engines[shard] = sqlalchemy.create_engine(url, connect_args={"timeout": 30})
        with self._db_lock, self._engines[shard].begin() as connection:
            yield connection

    def dispose(self) -> None:
        for engine in self._engines.values():
            engine.dispose()
        super().dispose()
