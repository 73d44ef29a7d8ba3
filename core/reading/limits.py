"""How much a task source may hold. Each limit is far above real use."""

from misstep.records.errors import InputError

MAX_BYTES = 2**30
"""Of one file, before and after decompression, and of all the tasks taken from one source."""
MAX_FIELD = 10_000_000
"""Characters in one value."""
MAX_DEPTH = 64
"""Levels of lists and objects in one value."""
MAX_TASKS = 5_000_000
HEADER_ROWS = 50
"""How many rows are searched for the names of the columns."""


def check_size(name: str, size: int, when: str = "") -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{name}: larger than the limit of {MAX_BYTES / 2**30:g} GiB{when}. "
            "Keep only the rows and columns that you need."
        )
