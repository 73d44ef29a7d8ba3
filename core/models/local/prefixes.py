"""Holds back a prompt whose beginning is being read right now, so that it hits the prefix cache."""

from collections import OrderedDict
from collections.abc import Sequence

BLOCK = 32


def blocks_of(tokens: Sequence[int]) -> list[int]:
    """A hash for each whole block of a prompt, which covers the blocks before it too."""
    hashes = [0]
    for start in range(0, len(tokens) - BLOCK, BLOCK):
        hashes.append(hash((hashes[-1], *tokens[start : start + BLOCK])))
    return hashes[1:]


class Prefixes:
    """An estimate of the engine's cache, which the engine does not expose.

    The engine looks a prompt up only when it is added. Five replays of one step that arrive together
    would each be read from scratch; added one step apart, four of them are nearly free.
    """

    def __init__(self, capacity_tokens: int) -> None:
        self._capacity = capacity_tokens // BLOCK
        self._cached: OrderedDict[int, None] = OrderedDict()
        self._reading: set[int] = set()

    def admit(self, blocks: list[int]) -> int | None:
        """How many tokens should be cached already; None if the prompt had better wait."""
        known = next((index for index, block in enumerate(blocks) if block not in self._cached), len(blocks))
        if known < len(blocks) and blocks[known] in self._reading:
            return None
        self._reading.update(blocks[known:])
        return known * BLOCK

    def read(self, blocks: list[int]) -> None:
        self._reading.difference_update(blocks)
        for block in reversed(blocks):
            self._cached[block] = None
            self._cached.move_to_end(block)
        while len(self._cached) > self._capacity:
            self._cached.popitem(last=False)
