"""Quick pickling for the records that a run has thousands of."""

from functools import cache
from operator import attrgetter
from typing import Any


class ByFields:
    """Pickles a dataclass as a call of its class. Python's own way is slow for one that has slots."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        kind: type = type(self)
        return kind, _fields_getter(kind)(self)


@cache
def _fields_getter(kind: Any) -> Any:
    return attrgetter(*kind.__dataclass_fields__)
