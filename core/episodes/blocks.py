"""Keeps the blocks of snapshots in the journal, each once, by its hash."""

import asyncio
from collections.abc import Sequence

from misstep.environments.workspace.files import block_name
from misstep.models.journalling import Outbox
from misstep.records.compression import compress, decompress


class JournalBlocks:
    """`has`, `put` and `get` are for an environment's own thread. The others are for the event loop."""

    def __init__(self, outbox: Outbox, owner: str) -> None:
        self._outbox, self._owner, self._loop = outbox, owner, asyncio.get_running_loop()

    def add(self, block: bytes) -> str:
        name = block_name(block)
        if not self.has(name):
            self._outbox.put_blob(self._owner, name, compress(block, 1))
        return name

    async def fetch(self, names: Sequence[str]) -> list[bytes] | None:
        """None if one is missing. A block that is not what its name says is never used."""
        return opened_blocks(names, await self._outbox.blobs(names))

    def has(self, name: str) -> bool:
        return self._outbox.has_blob(self._owner, name)

    def put(self, name: str, block: bytes) -> None:
        if not self.has(name):
            self._loop.call_soon_threadsafe(self._outbox.put_blob, self._owner, name, compress(block, 1))

    def get(self, names: Sequence[str]) -> list[bytes]:
        if not names:
            return []
        stored = asyncio.run_coroutine_threadsafe(self._outbox.blobs(names), self._loop).result()
        blocks = opened_blocks(names, stored)
        if blocks is None:
            raise LookupError("the journal lacks a file of the snapshot")
        return blocks


def opened_blocks(names: Sequence[str], stored: Sequence[bytes | None]) -> list[bytes] | None:
    try:
        blocks = [decompress(blob) for blob in stored if blob]
    except Exception:
        return None
    return blocks if [*map(block_name, blocks)] == [*names] else None
