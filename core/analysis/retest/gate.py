"""Tests that the new recipe's success rate is not lower than the old one's by a margin or more.

A pair's gain is 1, 0 or -1. Its situation is drawn at random, so under a loss of the margin or more,
`gain + margin` has a mean of at most 0. A bet on it is an e-value, and may be read after every round.
"""

import math
from collections import Counter
from collections.abc import Iterable

from misstep.analysis.retest.evidence import Pair

_SHARES = (0.02, 0.15, 0.3, 0.5)
"""Each bet suits a harmless change under which this share of the pairs differ."""


def pairs_to_pass(margin: float) -> int:
    """Enough for a harmless change to pass about 19 times in 20, even if half of all restarts fail."""
    return math.ceil(12 / margin**2)


def p_of_loss(pairs: Iterable[Pair], margin: float) -> float:
    # An error may hide any outcome, so it is taken as the one that counts against the new recipe.
    gains = Counter(int(pair.new == "success") - int(pair.old != "failure") for pair in pairs)
    e_value = 0.0
    for share in _SHARES:
        stake = margin / (share + margin * (1 - margin))
        log = sum(count * math.log1p(stake * (gain + margin)) for gain, count in gains.items())
        e_value += math.exp(min(log, 700)) / len(_SHARES)
    return 1 / max(e_value, 1)
