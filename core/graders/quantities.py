"""Rewrites a quantity so that all of it counts. math-verify drops units and scales, and misreads `1 3/4`."""

import re
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

from misstep.graders.answers import TAIL
from misstep.graders.numbers import plain
from misstep.graders.units import SCALES, Unit, unit_of

_GAP = r"(?:\s|~|\\[ ,;:!])"
_TEXT = r"\\(?:text\w*|mbox|mathrm) ?\{[^{}]*\}"
_WORD = rf"(?:{_TEXT}|(?<![\\A-Za-z])[A-Za-z\u00b5\u03bc]+\.?)"
_UNIT = re.compile(rf"{_WORD}(?:{_GAP}|{_WORD}|/|\\cdot\b|\^-?\d|\^\{{-?\d\}}|[\u00b2\u00b3\u00b7])*+")
_MIXED = re.compile(rf"(?<![\w.^/])(\d{{1,30}})(?:{_GAP}+| and )(\d{{1,30}}) ?/ ?(\d{{1,30}})(?![\w^]|\.\d)")
_SCALE = re.compile(
    rf"(?:(?<![\w.^/])(?P<number>\d{{1,30}}(?:,\d{{3}}){{0,9}}(?:\.\d{{1,30}})?)|(?<=[\d}}])){_GAP}*"
    rf"(?P<text>\\(?:text\w*|mbox|mathrm) ?\{{{_GAP}*)?(?P<scale>{'|'.join(SCALES)})\b(?P<end> *\}})?",
    re.IGNORECASE,
)
_AFTER_VALUE = re.compile(rf"(?:[\d}})%°]|\\pi|\\circ|\u03c0){_GAP}*$")
_AFTER_DEGREES = re.compile(rf"(?:°|\^\{{?\\circ\}}?){_GAP}*$")
_BOXED_NUMBER = re.compile(r"\\boxed\{([-\d.,/ ]{1,40})\}(?=(?:\$|\\\)|\*\*)?(.{0,60}))")
_CLOCK = re.compile(r"\b(\d\d?):(\d\d)\b")


def with_units_boxed(reply: str) -> str:
    """Models often box only the number. This repeats the word of scale and the unit inside the box."""
    return _BOXED_NUMBER.sub(lambda box: f"\\boxed{{{box[1]}{_leading_unit(box[2])}}}", reply[-TAIL:])


def _leading_unit(text: str) -> str:
    words = [word.rstrip(",;$") for word in plain(text).split()]
    scale = ""
    if words and words[0].rstrip(".").lower() in SCALES:
        scale = " " + words.pop(0).rstrip(".")
    unit = replace(unit_of(" ".join(words)), whole=True)
    for count in range(1, len(words) + 1):
        written = " ".join(words[:count])
        if unit.says_something and unit_of(written) == unit:
            return f"{scale} \\text{{{written.rstrip('.')}}}"
    return scale


def in_figures(text: str, implied: str | None = None) -> str:
    """With mixed numbers and words of scale worked out. The `implied` word of scale is only dropped."""
    text = re.sub("[\u00bc-\u00be\u2150-\u215e]", lambda found: plain(found[0]), text.replace("{,}", ","))
    text = _MIXED.sub(lambda found: f"{int(found[1]) * int(found[3]) + int(found[2])}/{found[3]}", text)
    # Twice, for "2 hundred thousand".
    for _ in range(2):
        text = _SCALE.sub(lambda found: _scaled(found, implied), text)
    return text


def _scaled(found: re.Match[str], implied: str | None) -> str:
    word = found["scale"].lower()
    factor = 1 if word == implied else SCALES[word]
    rest = found["text"] or found["end"] or ""
    if found["text"] and found["end"]:
        rest = ""
    if not found["number"]:
        return f" \\cdot {factor}{rest}"
    return f"{(Decimal(found['number'].replace(',', '')) * factor).normalize():f}{rest}"


def apart(text: str) -> tuple[str, Unit]:
    """An expression without the unit that ends it, and that unit. In algebra, letters are no unit."""
    words = list(_UNIT.finditer(text, text.rfind("=") + 1))
    if not (words and words[-1].end() == len(text) and all(map(_is_unit, words))):
        return text, Unit()
    value = text[: words[0].start()]
    for word, following in pairwise(words):
        between = text[word.end() : following.start()]
        # As in "2 hours 30 minutes".
        if between[:1].isdigit():
            value += ", "
        value += between
    degrees = "°" if _AFTER_DEGREES.search(_before(words[-1])) else ""
    unit = unit_of(degrees + plain(words[-1][0]))
    value = re.sub(rf"{_GAP}{{1,9}}$", "", value)
    if "percent" in unit.above:
        value += "\\%"
    return value, unit


def in_hours(text: str) -> str:
    """math-verify reads a time of day as a ratio."""
    return _CLOCK.sub(lambda time: f"{int(time[1]) * 60 + int(time[2])}/60", text)


def _is_unit(words: re.Match[str]) -> bool:
    before, after, written = _before(words), words.string[words.end() :], words[0].strip()
    if not _AFTER_VALUE.search(before):
        return False
    if written.startswith("\\") and not after:
        return True
    if len(written) == 1:
        # "8 m" and "8 N" are quantities, but "2k", "2N" and "2m + 1" are algebra.
        set_off = written.isupper() and not before[-1].isdigit()
        if after.startswith(("+", "-")) or not (written in "mgshl" or set_off):
            return False
    return unit_of(plain(written)).whole


def _before(words: re.Match[str]) -> str:
    return words.string[max(words.start() - 20, 0) : words.start()]
