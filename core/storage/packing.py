"""Makes a stage's journal entries small, once its tables are written.

A run's steps are then read from the stage's Parquet file. The journal has a link of its own to that file,
so its entries outlast the partition. A job's replies are compressed together, and so are its branches.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq

from misstep.records.compression import compress, decompress, from_bytes, to_bytes
from misstep.records.ids import digest
from misstep.storage.files import explained_writes, link_or_copy, sha256_of

Row = dict[str, Any]
Call = tuple[str, str | None, str | None, bytes]
"""Key, alias, episode and reply."""

PACK = "packed "
"""Begins the key of a row that holds many replies or branches. In `calls`, its alias is their number."""
# A frame that zstd skips. It begins an entry whose runs are row numbers, and holds the name of their file.
_MARK = struct.pack("<II", 0x184D2A50, 64)
FILE_OF = f"CASE WHEN substr({{0}}, 1, 8) = x'{_MARK.hex()}' THEN CAST(substr({{0}}, 9, 64) AS TEXT) END"
"""SQL for the name in a column."""


def packed_calls(calls: Sequence[Call]) -> Call:
    key = PACK + digest([call[0] for call in calls])
    return key, str(len(calls)), None, compress(msgpack.packb(calls))


def unpacked_calls(rows: Iterable[Call]) -> Iterator[Call]:
    for row in rows:
        if row[0].startswith(PACK):
            yield from map(tuple, msgpack.unpackb(decompress(row[3])))
        else:
            yield row


def packed_branches(branches: Sequence[tuple[str, bytes]]) -> tuple[str, bytes]:
    """Each has a name and its steps, and so has the pack."""
    steps = {name: decompress(stored) for name, stored in branches}
    return PACK + digest(list(steps)), compress(msgpack.packb(steps))


def unpacked_branches(name: str, stored: bytes) -> dict[str, bytes]:
    """The JSON of each branch in a row of `branches`."""
    if name.startswith(PACK):
        return dict(msgpack.unpackb(decompress(stored)))
    return {name: decompress(stored)}


def pointing(entry: Row, file: str) -> bytes:
    """`entry` is a result or an episode that has row numbers in place of its runs."""
    return _MARK + file.encode() + to_bytes(entry)


def points(stored: bytes) -> bool:
    return stored.startswith(_MARK)


class RunFiles:
    """The Parquet files that entries point to. Each is named by its SHA-256."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._group = lru_cache(maxsize=4)(self._read_group)
        self._sizes = lru_cache(maxsize=64)(self._read_sizes)

    def path(self, name: str) -> Path:
        return self._folder / f"{name}.parquet"

    def stored(self) -> list[Path]:
        return sorted(self._folder.glob("*.parquet"))

    def add(self, name: str, file: Path) -> None:
        draft = self._folder / f".{name}.draft"
        with explained_writes(self.path(name)):
            draft.unlink(missing_ok=True)
            link_or_copy(file, draft)
            draft.replace(self.path(name))

    def opened(self, stored: bytes) -> Row | None:
        """A result or an episode, with its runs. None if their file is lost or damaged."""
        entry: Row = from_bytes(stored)
        if not points(stored):
            return entry
        name = stored[len(_MARK) : len(_MARK) + 64].decode()
        try:
            if not name.isalnum() or sha256_of(self.path(name)) != name:
                return None
        except FileNotFoundError:
            return None
        if "run" in entry:
            return entry | {"run": self._run(name, entry["run"])}
        return entry | {"runs": [self._run(name, number) for number in entry["runs"]]}

    def _run(self, name: str, number: int) -> Row:
        group = 0
        for size in self._sizes(name):
            if number < size:
                break
            group, number = group + 1, number - size
        row: Row = self._group(name, group).slice(number, 1).to_pylist()[0]
        return row

    def _read_sizes(self, name: str) -> list[int]:
        metadata = pq.read_metadata(self.path(name))
        return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]

    def _read_group(self, name: str, index: int) -> pa.Table:
        with pq.ParquetFile(self.path(name)) as file:
            return file.read_row_group(index, use_threads=False)
