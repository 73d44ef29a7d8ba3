"""A worker's side of the journal: what a job was given, and what the driver is yet to write."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from misstep.models.usage import Spending, Usage
from misstep.records.pickling import ByFields

_REMEMBERED = 200_000
# A run's replays all ask for the same blobs.
_RECENT_BYTES = 64 * 2**20


@dataclass(slots=True)
class JournalBatch:
    """What a worker has to add to the journal. Only the driver writes files."""

    calls: list[tuple[str, str, bytes, str | None, str | None]] = field(default_factory=list)
    """Scope, key, reply, alias and episode."""
    tool_results: list[tuple[str, str, str, bytes]] = field(default_factory=list)
    """Scope, episode, key and result."""
    episodes: list[tuple[str, str, str, str, bytes]] = field(default_factory=list)
    """Scope, key, code version, whole version and result."""
    branches: list[tuple[str, str, str, bytes]] = field(default_factory=list)
    """Name, scope, code version and steps. They never travel back to a worker."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    blob_owners: list[tuple[str, str]] = field(default_factory=list)
    """Owner and name."""
    spending: Spending = field(default_factory=lambda: defaultdict(Usage))
    by_partition: dict[tuple[str, str, str], Usage] = field(default_factory=lambda: defaultdict(Usage))
    """The same usage, by partition, stage and model."""


@dataclass(frozen=True, slots=True)
class Scope(ByFields):
    """Names the part of the journal that one job reads and writes: one stage of one task."""

    name: str = ""
    code: str = ""
    """Changes with all that decides how the domain's episodes go, but for its models."""
    version: str = ""
    """Changes with its models too."""
    owner: str = ""
    """Of its blobs, which are kept while their domain has this code."""
    partition: str = ""
    """The one that the job's calls are counted for."""


class Outbox:
    """One worker's messages to the journal: entries to write, and blobs to read."""

    def __init__(self) -> None:
        self.batch = JournalBatch()
        self.news = asyncio.Event()
        self.connected = False
        """Whether a driver takes the batches. Without one, blobs are read from the batch."""
        self.trusted = True
        """Whether the blobs are from the user's own builds, and not from a folder that `verify` was given."""
        self._wanted: list[str] = []
        self._sent: set[tuple[str, str]] = set()
        self._recent: OrderedDict[str, bytes] = OrderedDict()
        self._recent_bytes = 0
        self._awaited: dict[str, asyncio.Future[bytes | None]] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._wanted)

    def flush(self) -> tuple[JournalBatch, list[str]]:
        """The entries so far, and the blobs that `supply` is to be called with once they are written."""
        sent = self.batch, self._wanted
        self.batch, self._wanted = JournalBatch(), []
        return sent

    def has_blob(self, owner: str, name: str) -> bool:
        """Whether this worker is known to have put it."""
        return (owner, name) in self._sent and (self.connected or name in self.batch.blobs)

    def put_blob(self, owner: str, name: str, blob: bytes) -> None:
        if len(self._sent) > _REMEMBERED:
            self._sent.clear()
        self._sent.add((owner, name))
        self.batch.blobs[name] = blob
        self.batch.blob_owners.append((owner, name))

    async def blobs(self, names: Sequence[str]) -> list[bytes | None]:
        if not self.connected:
            return [self.batch.blobs.get(name) for name in names]
        found: dict[str, bytes | None] = {name: self._recent[name] for name in names if name in self._recent}
        missing = [*{*names} - found.keys()]
        for name in missing - self._awaited.keys():
            self._awaited[name] = asyncio.get_running_loop().create_future()
            self._wanted.append(name)
            self.news.set()
        supplied = await asyncio.shield(asyncio.gather(*(self._awaited[name] for name in missing)))
        found.update(zip(missing, supplied, strict=True))
        return [found[name] for name in names]

    def supply(self, blobs: dict[str, bytes | None]) -> None:
        for name, blob in blobs.items():
            self._awaited.pop(name).set_result(blob)
            if blob and name not in self._recent:
                self._recent[name] = blob
                self._recent_bytes += len(blob)
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1])
