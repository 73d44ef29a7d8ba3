"""A stock and twelve changes to it, one a line. Each is one small sum, and one slip spoils the rest."""

from itertools import pairwise
from random import Random

from misstep.records import Task
from misstep.records.ids import rng_of

CHANGES = 12
_SIZES = range(2, 20)
# Above every change, so that no change can be taken for the answer.
_TOTALS = range(20, 100)
_PLACES = ("depot", "shop", "stall", "store", "warehouse", "workshop")
_GOODS = ("books", "bowls", "chairs", "hats", "kites", "lamps", "mugs", "plates", "shirts", "toys", "vases")
_GAINS = ("{n} more {goods} arrive.", "{n} {goods} are added to the stock.", "The {place} adds {n} {goods}.")
_LOSSES = ("{n} {goods} are taken away.", "{n} {goods} are removed.", "The {place} removes {n} {goods}.")


def generate(seed: int, index: int) -> Task:
    rng = rng_of("running_totals", seed, index)
    place, goods, totals = rng.choice(_PLACES), rng.choice(_GOODS), _totals(rng)
    lines = [f"How many {goods} does the {place} have in the end? It starts with {totals[0]}."]
    for before, after in pairwise(totals):
        sentence = rng.choice(_GAINS if after > before else _LOSSES)
        lines.append(sentence.format(n=abs(after - before), goods=goods, place=place))
    return Task(f"total-{index}", "\n".join(lines), str(totals[-1]))


def _totals(rng: Random) -> list[int]:
    """They all differ, so no earlier step states the answer."""
    totals = [rng.choice(_TOTALS)]
    while len(totals) <= CHANGES:
        totals.append(rng.choice([t for t in _TOTALS if abs(t - totals[-1]) in _SIZES and t not in totals]))
    return totals
