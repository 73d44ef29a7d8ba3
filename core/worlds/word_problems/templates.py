"""The stories that `word_problems` fills in."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Template:
    text: str
    """Slots: `name`, `friend`, `things`, `food`, `goods`, `holder`, `holders`, `place`, and `a` to `d`."""
    ranges: tuple[tuple[int, int], ...]
    """The least and greatest value of each number."""
    solve: Callable[..., float]
    """Numbers are drawn again until this gives a positive whole number."""


TEMPLATES = (
    Template(
        "{name} has {a} {things}. {name} buys {b} more {things} at the {place} and then gives {c} {things} "
        "to {friend}. How many {things} does {name} have now?",
        ((20, 95), (11, 60), (3, 30)),
        lambda a, b, c: a + b - c,
    ),
    Template(
        "{name} made {a} {food} for a party. The guests ate {b} {food} in the afternoon and {c} {food} in "
        "the evening. How many {food} are left?",
        ((60, 180), (11, 45), (5, 35)),
        lambda a, b, c: a - b - c,
    ),
    Template(
        "{name} collected {a} {things} on Monday, {b} {things} on Tuesday and {c} {things} on Wednesday. "
        "How many {things} did {name} collect in all over the three days?",
        ((11, 90), (11, 90), (11, 90)),
        lambda a, b, c: a + b + c,
    ),
    Template(
        "{name} has {a} {holders} with {b} {things} in each {holder}. {friend} gives {name} {c} more "
        "{things}. How many {things} does {name} have now?",
        ((3, 12), (6, 25), (5, 60)),
        lambda a, b, c: a * b + c,
    ),
    Template(
        "{name} buys {a} {holders} of {food} at the {place}. Each {holder} holds {b} {food}. {name} gives "
        "{c} {food} to {friend}. How many {food} does {name} have left?",
        ((3, 12), (6, 24), (4, 30)),
        lambda a, b, c: a * b - c,
    ),
    Template(
        "{name} goes to the {place} with {a} dollars and buys {b} {goods} that cost {c} dollars each. "
        "How many dollars does {name} have left after paying?",
        ((60, 200), (2, 9), (4, 18)),
        lambda a, b, c: a - b * c,
    ),
    Template(
        "{name} has {a} red {things} and {b} blue {things}. {name} shares all of them equally among {c} "
        "friends. How many {things} does each friend get?",
        ((12, 90), (12, 90), (3, 9)),
        lambda a, b, c: (a + b) / c,
    ),
    Template(
        "{name} made {a} {food} and sold {b} of them. {name} packed the rest into {holders}, with {c} "
        "{food} in each {holder}. How many {holders} did {name} fill?",
        ((50, 160), (8, 40), (3, 12)),
        lambda a, b, c: (a - b) / c,
    ),
    Template(
        "A {place} has {a} shelves. Each shelf holds {b} {holders}, and each {holder} holds {c} {things}. "
        "{name} counts them all. How many {things} are there in total?",
        ((2, 9), (3, 12), (4, 25)),
        lambda a, b, c: a * b * c,
    ),
    Template(
        "{name} earns {a} dollars an hour at the {place} and works for {b} hours. {name} then spends {c} "
        "dollars on {goods}. How many dollars does {name} have left?",
        ((9, 28), (4, 12), (10, 60)),
        lambda a, b, c: a * b - c,
    ),
    Template(
        "{name} sells {a} {goods} in the morning and {b} {goods} in the afternoon. Each one sells for {c} "
        "dollars. How many dollars does {name} earn in total?",
        ((4, 30), (4, 30), (3, 15)),
        lambda a, b, c: (a + b) * c,
    ),
    Template(
        "{name} buys {a} {goods} for {b} dollars each and {c} {food} for {d} dollars each at the {place}. "
        "How many dollars does {name} spend in total?",
        ((2, 9), (6, 25), (3, 12), (2, 5)),
        lambda a, b, c, d: a * b + c * d,
    ),
    Template(
        "A bus leaves the {place} with {a} passengers. At the first stop {b} passengers get off and {c} get "
        "on. {name} counts them again. How many passengers are on the bus now?",
        ((25, 70), (4, 22), (3, 25)),
        lambda a, b, c: a - b + c,
    ),
    Template(
        "{name} has already saved {a} dollars to buy some {goods}. {name} then saves {b} dollars every week "
        "for {c} weeks. How many dollars has {name} saved in total?",
        ((15, 120), (5, 30), (3, 12)),
        lambda a, b, c: a + b * c,
    ),
    Template(
        "{name} borrows a book of {a} pages from {friend}. {name} reads {b} pages a day for {c} days. "
        "How many pages does {name} still have to read?",
        ((150, 420), (8, 30), (3, 9)),
        lambda a, b, c: a - b * c,
    ),
    Template(
        "{name} has {a} {holders} with {b} {food} in each {holder}. {name} shares all the {food} equally "
        "among {c} children. How many {food} does each child get?",
        ((3, 12), (6, 30), (3, 10)),
        lambda a, b, c: a * b / c,
    ),
    Template(
        "{name} packs {a} {things} into {holders}, with {b} {things} in each {holder}. {name} sells every "
        "{holder} for {c} dollars. How many dollars does {name} earn?",
        ((36, 200), (4, 12), (3, 15)),
        lambda a, b, c: a / b * c,
    ),
    Template(
        "A {place} had {a} {goods} in stock. {name} sold {b} of them and {friend} sold {c}. Then {d} new "
        "{goods} arrived. How many {goods} are in stock now?",
        ((90, 250), (11, 40), (11, 40), (15, 80)),
        lambda a, b, c, d: a - b - c + d,
    ),
    Template(
        "{name} cycles {a} kilometres a day for {b} days to visit {friend}, and then walks another {c} "
        "kilometres. How many kilometres does {name} travel in total?",
        ((15, 70), (2, 9), (3, 19)),
        lambda a, b, c: a * b + c,
    ),
    Template(
        "{name} plants {a} rows of seedlings with {b} seedlings in each row. Snails eat {c} seedlings, and "
        "{friend} plants {d} new ones. How many seedlings are there now?",
        ((4, 14), (7, 20), (3, 25), (3, 30)),
        lambda a, b, c, d: a * b - c + d,
    ),
)
