"""Reads the unit after a number, to tell 8 km from 8 cm. Nothing is converted."""

import re
from collections import Counter
from dataclasses import dataclass, field

SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_PREFIXES = {"": "", "n": "nano", "\u03bc": "micro", "m": "milli", "c": "centi", "d": "deci"}
_PREFIXES |= {"k": "kilo", "M": "mega", "G": "giga", "T": "tera"}
# Each is a symbol, and then its names.
_METRIC = (
    "m metre meter, g gram gramme, s second, L litre liter, N newton, J joule, W watt, V volt, A ampere amp, "
    "Pa pascal, Hz hertz, \u03a9 ohm, B byte, mol mole, cal calorie, eV electronvolt, Wh watthour"
)
# Each is a unit, and then other ways to write it, in any case.
_OTHERS = (
    "inch in inches, foot ft feet, yard yd, mile mi, acre, hectare ha, pound lb £, ounce oz, ton tonne, "
    "gallon gal, quart qt, pint, cup, tablespoon tbsp, teaspoon tsp, s sec, minute min, hour h hr, day, "
    "week wk, month, year yr, decade, century centuries, degree deg °, radian rad, percent %, "
    "dollar usd $, cent ¢, euro eur €, yen ¥, rupee, L l, mL ml cc, km, cm, kg, atm atmosphere"
)
_RATES = {"mph": ("mile", "hour"), "kph": ("km", "hour"), "kmph": ("km", "hour")}
_HALVES_OF_A_DAY = "am, pm"
# Within each group, one word rules out the others.
_OPPOSITES = (
    _HALVES_OF_A_DAY,
    "bc bce, ad ce",
    "north, south, east, west, northeast, northwest, southeast, southwest",
    "celsius c, fahrenheit f, kelvin k",
    "increase profit gain, decrease loss",
    "clockwise, counterclockwise anticlockwise",
)
_POWERS = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}
_LATER_POWERS = {"squared": 2, "cubed": 3}
_TOKEN = re.compile(r"\s*(?:\^[{(]?(?P<power>-?\d)[})]?|(?P<word>[^\W\d_]+|[/°%$¢£€¥])|[*\u00b7])")


def _first_of_each(table: str) -> dict[str, str]:
    return {word: words.split()[0] for words in table.split(", ") for word in words.split()}


_SYMBOLS = {prefix + symbol for prefix in _PREFIXES for symbol in _first_of_each(_METRIC).values()}
_NAMES = _first_of_each(_OTHERS) | {
    long + name: short + symbol
    for short, long in _PREFIXES.items()
    for name, symbol in _first_of_each(_METRIC).items()
    if name != symbol
}
_SIDES = {word: (group, side) for group in _OPPOSITES for word, side in _first_of_each(group).items()}


@dataclass(slots=True)
class Unit:
    above: Counter[str] = field(default_factory=Counter)
    """The power of each measure."""
    below: Counter[str] = field(default_factory=Counter)
    """The same for those after "per"."""
    sides: dict[str, str] = field(default_factory=dict)
    """Which of a group of opposites it names, such as a.m. or north."""
    whole: bool = False
    """Whether all of the text was read."""

    @property
    def says_something(self) -> bool:
        return bool(self.above or self.below or self.sides)

    @property
    def is_time_of_day(self) -> bool:
        return _HALVES_OF_A_DAY in self.sides

    def contradicts(self, other: "Unit") -> bool:
        """What only one of them says is no contradiction: "5" and "$5" both fit "$5 per hour"."""
        parts = ((self.above, other.above), (self.below, other.below))
        if any(ours and theirs and ours != theirs for ours, theirs in parts):
            return True
        return any(other.sides.get(group, side) != side for group, side in self.sides.items())


def unit_of(text: str) -> Unit:
    """The unit that the text begins with. It ends at the first word that is not known."""
    if not text:
        return Unit(whole=True)
    text = re.sub(r"(?i)\b([ap])\. ?m\b\.?", r"\1m", text[:80].partition("\n")[0])
    text = re.sub(r"\b([AB])\. ?([CD])\b\.?", r"\1\2", text).replace("per cent", "percent")
    text = re.sub(r"(?i)\b(sq|cu)\.", r"\1 ", text).rstrip(". ")
    unit, at, sign, power = Unit(), 0, 1, 1
    measures: list[tuple[str, int]] = []
    while token := _TOKEN.match(text, at):
        word = token["word"] or ""
        lower, measure = word.lower(), _measure(word)
        if measures and (token["power"] or lower in _LATER_POWERS):
            name, earlier = measures.pop()
            measures.append((name, earlier * int(token["power"] or _LATER_POWERS[lower])))
        elif lower in ("/", "per"):
            sign = -1
        elif lower in _POWERS:
            power = _POWERS[lower]
        elif lower in _RATES:
            measures += zip(_RATES[lower], (1, -1), strict=True)
        elif lower == "in" and re.match(r" +\w", text[token.end() :]):
            # As in "8 in all".
            break
        elif measure:
            measures.append((measure, sign * power))
            power = 1
        elif lower in _SIDES:
            unit.sides.update([_SIDES[lower]])
        elif word:
            break
        at = token.end()
    for name, power in measures:
        side = unit.above if power > 0 else unit.below
        side[name] += abs(power)
    unit.whole = at == len(text)
    return unit


def _measure(word: str) -> str | None:
    if word in _SYMBOLS:
        return word
    name = word.lower()
    if name not in _NAMES and len(word) > 2:
        name = name.removesuffix("s")
    return _NAMES.get(name)
