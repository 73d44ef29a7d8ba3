"""Recognises a secret in a text without knowing it, by its length and two salted hashes."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from misstep.records.key_shapes import Span

_BASE = 0x9E3779B1
# The quick hash keeps 24 of its 32 bits. So the slow one runs in vain once in 16 MB of text.
_DROPPED_BITS = 8
_CHUNK = 2**15
Words = NDArray[np.uint32]


@dataclass(frozen=True, slots=True)
class Mark:
    length: int
    """In bytes."""
    quick: int
    """A rolling hash, which picks the places that are worth the slow one."""
    slow: str
    """By scrypt."""


@dataclass(frozen=True, slots=True)
class Marks:
    salt: str = ""
    marks: tuple[Mark, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.marks)

    def adding(self, values: Iterable[bytes]) -> Self:
        have = {(mark.length, mark.quick) for mark in self.marks}
        new = [
            Mark(*sign, _slow(self.salt, value))
            for value in sorted(set(values))
            if (sign := self._sign(value)) not in have
        ]
        return replace(self, marks=(*self.marks, *new))

    def without(self, values: Iterable[bytes]) -> Self:
        """Values that are known can be found more quickly without their marks."""
        if not self.marks:
            return self
        known = {self._sign(value) for value in values}
        return replace(self, marks=tuple(m for m in self.marks if (m.length, m.quick) not in known))

    def spans(self, data: bytes) -> Iterator[Span]:
        marks = [mark for mark in self.marks if mark.length <= len(data)]
        if not marks:
            return
        size = _CHUNK + max(mark.length for mark in self.marks)
        for offset in range(0, len(data), _CHUNK):
            sums = _sums(self.salt, data[offset : offset + size], size)
            for mark in marks:
                for at in np.flatnonzero(_quick(sums, mark.length, size)[:_CHUNK] == mark.quick):
                    start = offset + int(at)
                    if _slow(self.salt, data[start : start + mark.length]) == mark.slow:
                        yield start, start + mark.length

    def _sign(self, value: bytes) -> tuple[int, int]:
        size = len(value)
        return size, int(_quick(_sums(self.salt, value, size), size, size)[0])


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


@lru_cache(maxsize=4096)
def _slow(salt: str, value: bytes) -> str:
    return hashlib.scrypt(value, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
