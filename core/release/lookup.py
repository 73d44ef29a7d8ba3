"""Reads a config's rows by their keys, since tapes and snapshots do not all fit in memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow.parquet as pq

from misstep.storage.tables import Row


class Lookup:
    def __init__(self, files: Sequence[Path], key: str) -> None:
        self._key = key
        self._places: dict[str, tuple[Path, int, int]] = {}
        for path in files:
            with pq.ParquetFile(path) as file:
                for group in range(file.num_row_groups):
                    keys = file.read_row_group(group, [key])[key].to_pylist()
                    self._places |= {name: (path, group, row) for row, name in enumerate(keys)}

    def rows(self, keys: Iterable[str]) -> dict[str, Row]:
        """A key that no row has is left out."""
        groups = defaultdict(list)
        for key in keys:
            if key in self._places:
                path, group, row = self._places[key]
                groups[path, group].append(row)
        found: dict[str, Row] = {}
        for (path, group), rows in groups.items():
            with pq.ParquetFile(path) as file:
                found |= {row[self._key]: row for row in file.read_row_group(group).take(rows).to_pylist()}
        return found
