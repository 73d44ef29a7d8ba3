"""Recognises a secret in a text without knowing it, by its length and two salted hashes."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

from misstep.records.key_shapes import Span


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
        # Few outputs have marks, and NumPy is slow to import.
        from misstep.records.rolling_hash import matches

        for index, start in matches(self.salt, data, [(mark.length, mark.quick) for mark in marks]):
            end = start + marks[index].length
            if _slow(self.salt, data[start:end]) == marks[index].slow:
                yield start, end

    def _sign(self, value: bytes) -> tuple[int, int]:
        from misstep.records.rolling_hash import quick_hash

        return len(value), quick_hash(self.salt, value)


@lru_cache(maxsize=4096)
def _slow(salt: str, value: bytes) -> str:
    return hashlib.scrypt(value, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
