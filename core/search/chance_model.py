"""What the probes say about a run's whole curve of chances: a hidden Markov model over a grid of rates.

From one model step to the next the chance stays, drifts a little, or seldom jumps to any other rate. At the
labelled step it may do anything.
"""

import numpy as np

from misstep.search.belief import Floats, most_informative

RATES = np.array([0.005, *np.arange(0.05, 0.96, 0.05), 0.99])
JUMPS_IN_A_RUN = 2
DRIFTS_IN_A_RUN = 8
_FALL = RATES[:, None] - RATES[None, :]


class ChanceModel:
    """`wins` and `losses` have an entry for each model step, and one for the end of the run.

    A drop of at least `large` anywhere but at `label` is an *other drop*.
    """

    def __init__(self, wins: Floats, losses: Floats, label: int, large: float) -> None:
        self._size = size = len(wins) - 1
        seen = wins[:, None] * np.log(RATES) + losses[:, None] * np.log1p(-RATES)
        self._seen = np.exp(seen - seen.max(axis=1, keepdims=True))
        self._moves = np.array([_ordinary_moves(size)] * size)
        self._moves[label] = 1 / len(RATES)
        self._drops = self._moves * (large - 0.011 <= _FALL)
        self._drops[label] = 0
        self._forward = self._forward_over(self._moves)
        self._backward = np.ones_like(self._seen)
        for at in reversed(range(size)):
            self._backward[at] = self._moves[at] @ (self._seen[at + 1] * self._backward[at + 1])
        self._total = float(self._forward[-1].sum())

    @property
    def means(self) -> Floats:
        """The expected chance before each step."""
        means: Floats = (self._forward * self._backward) @ RATES / self._total
        return means

    def fell_by(self, position: int, amount: float) -> float:
        """How likely it is that the chance fell by at least this much at this position."""
        later = self._seen[position + 1] * self._backward[position + 1]
        moves = self._moves[position] * (amount - 0.011 <= _FALL)
        return float(self._forward[position] @ moves @ later) / self._total

    def first_other_drop(self) -> tuple[Floats, int]:
        """Its chance at each position and, last, that of none. Then the position that is best to probe."""
        size, seen, quiet = self._size, self._seen, self._moves - self._drops
        # Both are indexed by position, by hypothesis and by rate.
        forward, backward = (np.zeros((size + 1, size + 1, len(RATES))) for _ in range(2))
        forward[0], backward[size] = seen[0], 1
        for at in range(size):
            forward[at + 1] = self._advance(forward[at], at, quiet, back=False) * seen[at + 1]
        for at in reversed(range(size)):
            backward[at] = self._advance(backward[at + 1] * seen[at + 1], at, quiet, back=True)
        chances = forward[size].sum(axis=1) / self._total
        joint = ((forward * backward) @ RATES)[:size].T / self._total
        return chances, most_informative(chances, joint, size)

    def _advance(self, weights: Floats, at: int, quiet: Floats, back: bool) -> Floats:
        """Under hypothesis h, there is no other drop before h, one at h, and anything after."""
        free, drop, none = (each[at].T if back else each[at] for each in (self._moves, self._drops, quiet))
        advanced: Floats = np.vstack([weights[:at] @ free, weights[at] @ drop, weights[at + 1 :] @ none])
        return advanced

    def _forward_over(self, moves: Floats) -> Floats:
        forward: Floats = self._seen.copy()
        for at in range(self._size):
            forward[at + 1] *= forward[at] @ moves[at]
        return forward


def _ordinary_moves(size: int) -> Floats:
    count = len(RATES)
    drift, jump = min(DRIFTS_IN_A_RUN / size, 0.5), min(JUMPS_IN_A_RUN / size, 0.2)
    near = (1 - drift) * np.eye(count) + drift * (0.6 * np.eye(count, k=1) + 0.4 * np.eye(count, k=-1))
    moves: Floats = (1 - jump) * near / near.sum(axis=1, keepdims=True) + jump / count
    return moves
