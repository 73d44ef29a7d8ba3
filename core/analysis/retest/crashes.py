"""Tells a crash that the new recipe brought from an outage, and from one that the old recipe has too."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from misstep.analysis.retest.evidence import Pair

RAISED = frozenset({"system", "tool"})
"""The recipe's own code raised, or exited with an error."""
DOUBTFUL = frozenset({"timeout", "environment", "context_overflow", "token_limit"})
"""The recipe, a server or the machine may be the cause. Only a repeat shows which."""
REPEATS = 4


@dataclass
class Crashes:
    """Watches every pair of a retest. A situation with a suspect error is restarted a few more times."""

    pairs: list[Pair] = field(default_factory=list)
    _repeated: set[str] = field(default_factory=set)
    _lasting: set[str] = field(default_factory=set)

    def next_repeats(self) -> list[str]:
        """A suspect situation several times, and then one that both recipes have got through, if any has."""
        suspects = [pair.situation for pair in self._suspects() if pair.situation not in self._repeated]
        if not suspects or self.lasting():
            return []
        sound = [pair.situation for pair in self.pairs if not pair.detail and pair.situation != suspects[0]]
        return [suspects[0]] * REPEATS + sound[:1]

    def note_repeats(self, run: str, pairs: Sequence[Pair]) -> None:
        self.pairs += pairs
        self._repeated.add(run)
        errors = [pair.new_error for pair in pairs if pair.situation == run]
        others = [pair.new_error for pair in pairs if pair.situation != run]
        raises_often = sum(error in RAISED for error in errors) >= REPEATS / 2
        # An outage would have hit the other situation too.
        only_here = all(error in DOUBTFUL for error in errors) and others == [None]
        if raises_often or only_here:
            self._lasting.add(run)

    def lasting(self) -> list[Pair]:
        """The crashes that came again when their situation was repeated."""
        return [pair for pair in self._suspects() if pair.situation in self._lasting]

    def new(self) -> list[Pair]:
        """One crash is enough, unless the old recipe's code raises now and then too."""
        if any(pair.old_error in RAISED for pair in self.pairs):
            return self.lasting()
        return [
            pair for pair in self._suspects() if pair.new_error in RAISED or pair.situation in self._lasting
        ]

    def _suspects(self) -> list[Pair]:
        old_errors = {(pair.situation, pair.old_error) for pair in self.pairs}
        return [
            pair
            for pair in self.pairs
            if pair.new_error in RAISED | DOUBTFUL and (pair.situation, pair.new_error) not in old_errors
        ]
