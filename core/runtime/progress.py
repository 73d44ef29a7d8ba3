"""What a build has done so far, for whoever is showing it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from misstep.models.journal import Pages
from misstep.models.usage import Usage


@dataclass
class Progress:
    say: Callable[[str], None] = lambda message: None
    total: int = 0
    """Tasks that every stage has to get through."""
    done: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)
    """Generated, by stage."""
    usage: Usage = field(default_factory=Usage)

    def note(self, pages: Pages) -> None:
        for (_, stage), usage in pages.spending.items():
            self.tokens[stage] += usage.completion_tokens
            self.usage.add(usage)
