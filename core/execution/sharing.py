"""Moves each model's slots to the workers that have calls to make, and tells each what the others spend."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from misstep.models.caller import Budget


@dataclass(frozen=True, slots=True)
class Allowance:
    """What one worker may use from now on."""

    number: int
    slots: dict[str, int]
    spent_elsewhere: tuple[float, float] = (0, 0)
    """The tokens and money that other workers have spent since its last allowance."""


@dataclass(frozen=True, slots=True)
class Load:
    """A worker's use of its slots, by model."""

    allowance: int
    """The number of the last one that it has taken up."""
    held: dict[str, int]
    """Its slots or, while it has more calls in flight than that, those calls."""
    wanted: dict[str, int]


@dataclass
class Share:
    """The driver's record of one worker."""

    slots: dict[str, int]
    held: dict[str, int]
    wanted: dict[str, int] = field(default_factory=dict)
    number: int = 0
    unannounced: Budget = field(default_factory=lambda: Budget(0, 0))
    """What the others have spent since its last allowance, as a negative budget."""

    @classmethod
    def empty(cls, models: Iterable[str]) -> "Share":
        slots = dict.fromkeys(models, 0)
        return cls(slots, dict(slots))

    def note(self, load: Load) -> None:
        self.wanted = load.wanted
        # An allowance that is still on its way may raise what it holds.
        if load.allowance == self.number:
            self.held = dict(load.held)

    def note_spending(self, before: Budget, after: Budget) -> None:
        """Something else has lowered the budget. A limit that is not set stays infinite."""
        if after.tokens < before.tokens:
            self.unannounced.tokens -= before.tokens - after.tokens
        if after.money < before.money:
            self.unannounced.money -= before.money - after.money

    def allowance(self, slots: dict[str, int], has_budget: bool) -> Allowance | None:
        """None if the worker has nothing new to learn."""
        spent = (-self.unannounced.tokens, -self.unannounced.money)
        if slots == self.slots and not (has_budget and any(spent)):
            return None
        self.number, self.slots, self.unannounced = self.number + 1, slots, Budget(0, 0)
        self.held = {name: max(held, slots[name]) for name, held in self.held.items()}
        return Allowance(self.number, slots, spent)


def deal(limits: Mapping[str, int], shares: Sequence[Share]) -> list[dict[str, int]]:
    """Each worker's next slots. A slot changes hands only after its last holder has said that it is free."""
    dealt: list[dict[str, int]] = [{} for _ in shares]
    for name, limit in limits.items():
        targets = _targets(name, limit, shares)
        free = limit - sum(share.held[name] for share in shares)
        for slots, share, target in zip(dealt, shares, targets, strict=True):
            slots[name] = min(target, share.held[name] + free)
            free -= max(slots[name] - share.held[name], 0)
    return dealt


def _targets(model: str, limit: int, shares: Sequence[Share]) -> list[int]:
    """Slots stay where they are while all are dealt and no worker wants more."""
    wanted = [share.wanted.get(model, 0) for share in shares]
    slots = [share.slots[model] for share in shares]
    if sum(slots) == limit and all(want <= have for want, have in zip(wanted, slots, strict=True)):
        return slots
    return fair_shares(limit, wanted)


def fair_shares(limit: int, wanted: Sequence[int]) -> list[int]:
    """Nobody gets less than they want while another gets more than they do. What is left is spread evenly."""
    shares = [0] * len(wanted)
    for served, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[index] = min(wanted[index], limit // (len(wanted) - served))
        limit -= shares[index]
    return [
        share + limit // len(shares) + (index < limit % len(shares)) for index, share in enumerate(shares)
    ]
