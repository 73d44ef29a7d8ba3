"""A quick salted hash of every stretch of some data that has a given length."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_BASE = 0x9E3779B1
# The hash keeps 24 of its 32 bits. So it matches in vain once in 16 MB of text.
_DROPPED_BITS = 8
_CHUNK = 2**15
Words = NDArray[np.uint32]


def quick_hash(salt: str, value: bytes) -> int:
    size = len(value)
    return int(_quick(_sums(salt, value, size), size, size)[0])


def matches(salt: str, data: bytes, sought: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """For each stretch with one of these lengths and hashes: which of them it has, and where it starts."""
    size = _CHUNK + max(length for length, _ in sought)
    for offset in range(0, len(data), _CHUNK):
        sums = _sums(salt, data[offset : offset + size], size)
        for index, (length, quick) in enumerate(sought):
            for at in np.flatnonzero(_quick(sums, length, size)[:_CHUNK] == quick):
                yield index, offset + int(at)


def _sums(salt: str, data: bytes, size: int) -> Words:
    """The polynomial hash of each beginning of the data, from the empty one on."""
    terms = _table(salt).take(np.frombuffer(data, np.uint8)) * _powers(_BASE, size)[: len(data)]
    sums = np.zeros(len(data) + 1, np.uint32)
    np.cumsum(terms, out=sums[1:])
    return sums


def _quick(sums: Words, length: int, size: int) -> Words:
    """The quick hash of the bytes that begin at each place."""
    windows = sums[length:] - sums[:-length]
    windows *= _powers(pow(_BASE, -1, 2**32), size)[: len(windows)]
    windows >>= _DROPPED_BITS
    return windows


@lru_cache(maxsize=16)
def _table(salt: str) -> Words:
    return np.frombuffer(hashlib.shake_128(salt.encode()).digest(4 * 256), "<u4")


@lru_cache(maxsize=64)
def _powers(base: int, size: int) -> Words:
    return np.cumprod(np.full(size, base, np.uint32), dtype=np.uint32)
