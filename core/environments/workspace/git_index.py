"""Git's index, which notes each file's inode and times, and so goes stale when the files are written anew.

A portable index says instead which of those facts matched the file. Settling it gives the facts that matched
their new values, and keeps the others wrong. So git judges each file as it did before. A portable index is
still a valid one. The format is that of gitformat-index(5).
"""

import hashlib
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

_FACTS = struct.Struct(">6I")
_WORD = 2**32
# Git does not compare the device. In a portable entry it holds this mark, and a bit for each matching fact.
_MARK, _MATCHES = 0xFFFFFF00, 0xFF
_DEVICE = 4
_COMPARED = (0, 1, 2, 3, 5)
_HASH_AT = 40
_EXTENDED = 0x4000


class Facts(NamedTuple):
    """What an entry begins with. Each is cut to 32 bits."""

    ctime: int
    ctime_ns: int
    mtime: int
    mtime_ns: int
    device: int
    inode: int

    @classmethod
    def of(cls, ctime_ns: int, mtime_ns: int, device: int, inode: int) -> Self:
        values = (*divmod(ctime_ns, 10**9), *divmod(mtime_ns, 10**9), device, inode)
        return cls(*(value % _WORD for value in values))

    @classmethod
    def of_status(cls, status: os.stat_result) -> Self:
        return cls.of(status.st_ctime_ns, status.st_mtime_ns, status.st_dev, status.st_ino)


Change = Callable[[str, Facts], Facts]
"""Takes a file's path and what the index has noted of it, and gives what the index should note."""


def portable(noted: Facts, actual: Facts | None) -> Facts:
    if actual is None or _is_portable(noted):
        return noted
    matching = [field for field in _COMPARED if noted[field] == actual[field]]
    if not matching:
        return noted
    values = list(noted)
    values[_DEVICE] = _MARK
    for field in matching:
        values[field] = 0
        values[_DEVICE] |= 1 << field
    return Facts(*values)


def settled(noted: Facts, actual: Facts | None) -> Facts:
    if actual is None or not _is_portable(noted):
        return noted
    values = list(noted)
    values[_DEVICE] = actual.device
    for field in _COMPARED:
        if noted.device >> field & 1:
            values[field] = actual[field]
        elif noted[field] == actual[field]:
            values[field] = (actual[field] - 1) % _WORD
    return Facts(*values)


def rewritten(index: bytes, folder: str, change: Change) -> bytes:
    """`folder` is put before each entry's name. What is no whole index stays as it is."""
    for algorithm in (hashlib.sha256, hashlib.sha1):
        size = algorithm().digest_size
        body, checksum = index[:-size], index[-size:]
        # With index.skipHash the checksum is zeros.
        if any(checksum) and algorithm(body).digest() != checksum:
            continue
        with suppress(ValueError, IndexError, struct.error):
            changed = _changed(body, list(_entries(body, size)), folder, change)
            return changed + (algorithm(changed).digest() if any(checksum) else checksum)
    return index


def _is_portable(noted: Facts) -> bool:
    return noted.device & ~_MATCHES == _MARK


def _changed(body: bytes, entries: Sequence[tuple[int, bytes]], folder: str, change: Change) -> bytes:
    changed = bytearray(body)
    for start, name in entries:
        noted = Facts(*_FACTS.unpack_from(body, start))
        _FACTS.pack_into(changed, start, *change(folder + os.fsdecode(name), noted))
    return bytes(changed)


def _entries(body: bytes, hash_size: int) -> Iterator[tuple[int, bytes]]:
    """Where each begins, and its name."""
    signature, version, count = struct.unpack_from(">4sII", body)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    start, name = 12, b""
    for _ in range(count):
        at = start + _HASH_AT + hash_size
        (flags,) = struct.unpack_from(">H", body, at)
        at += 4 if flags & _EXTENDED else 2
        shared = b""
        if version == 4:
            dropped, at = _number(body, at)
            shared = name[: len(name) - dropped]
        end = body.index(0, at)
        name = shared + body[at:end]
        if min(len(name), 0xFFF) != flags & 0xFFF:
            raise ValueError("the name has another length")
        yield start, name
        start = end + 1 if version == 4 else start + (end - start) // 8 * 8 + 8


def _number(body: bytes, at: int) -> tuple[int, int]:
    """One of git's numbers of varying length, and where it ends."""
    value = -1
    for end in range(at, at + 8):
        value = (value + 1) << 7 | body[end] & 0x7F
        if body[end] < 0x80:
            return value, end + 1
    raise ValueError("the number is too long")
