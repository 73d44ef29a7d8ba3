"""What an engine is."""

from typing import Protocol

from misstep.models.usage import Usage
from misstep.records import Action


class Engine(Protocol):
    async def complete(self, request: str, seed: int, usage: Usage) -> Action:
        """Answer a chat request (JSON, without `model` and `seed`), adding what it cost to `usage`.

        Raises RunError when this request cannot be answered, and MisstepError when none can.
        """
