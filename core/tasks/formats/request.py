"""What a reader is asked for."""

from dataclasses import dataclass, field

from misstep.tasks.columns import Column


@dataclass(frozen=True, slots=True)
class Request:
    name: str
    """What messages call the file."""
    columns: tuple[Column, ...]
    sheet: str | None = None
    warnings: list[str] = field(default_factory=list)
    """The reader adds to these."""
