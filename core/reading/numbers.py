"""One spelling for a number, however it was written."""

import re
from decimal import Decimal
from typing import Literal

Mark = Literal[".", ","]


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    # A leading zero or plus sign means a code or a telephone number, so neither matches.
    return re.compile(
        rf"(?P<sign>[-\u2212])?"
        rf"(?P<whole>0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{group}' \u2019\u00a0\u202f\u2009])"
        r"[0-9]{3}(?:(?P=gap)[0-9]{3})*)"
        rf"(?:[{mark}](?P<fraction>[0-9]+))?"
        rf"(?P<power>[eE][-+]?[0-9]{{1,2}})?"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_FULL_WIDTH = {ord(each) + 0xFEE0: each for each in "0123456789.-"}


def parse(text: str, mark: Mark = ".") -> Decimal | None:
    """The number that the whole of `text` spells, given the decimal mark."""
    found = len(text) <= 100 and _PATTERNS[mark].fullmatch(text.translate(_FULL_WIDTH))
    if not found:
        return None
    whole = re.sub(r"\D", "", found["whole"])
    sign = (found["sign"] or "").replace("\u2212", "-")
    return Decimal(f"{sign}{whole}.{found['fraction'] or 0}{found['power'] or ''}")


def spell(number: Decimal) -> str:
    """Digits and at most one point: no groups, exponent or trailing zeros."""
    text = format(number, "f")
    if "." in text:
        text = text.rstrip("0").rstrip(".")
    return "0" if text == "-0" else text


def canonical(text: str) -> str:
    """Respell `text` if it is a number with a decimal point."""
    number = parse(text)
    return text if number is None else spell(number)
