"""Reads numbers as people and models write them."""

import math
import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from misstep.graders.answers import TAIL, final_answer, first_sentence
from misstep.graders.units import SCALES, Unit, unit_of

_NUMBER = re.compile(
    r"""(?P<minus>(?<![\w)\]%-])-[$€£]?)?
    (?<![\d^])(?<!\^\{)(?<![A-Za-z])(?<!\d\.)
    (?: (?:(?P<whole>\d{1,30})\ )?(?P<top>\d{1,30})\ ?/\ ?(?P<bottom>[1-9]\d{0,29})(?![.,]?\d)
      | (?P<decimal>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|(?<![\w.])\.\d{1,100})
        (?P<exponent>[eE][-+]?\d{1,3})?(?!\d)
    )(?P<scale>(?:\ {0,3}(?i:SCALES)\b){1,3})?""".replace("SCALES", "|".join(SCALES)),
    re.VERBOSE | re.ASCII,
)
_SCALE = re.compile("|".join(SCALES))
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_UNFINISHED = re.compile(
    r"\s*(?:[-+*/^x\u00d7\u00f7]|\\times|\\cdot|\\pm|or\b|to\b)\s*\$?[({]?\d|, -?\d+\W*$"
)
# A number beside these is only a part of the value.
_FACTOR_AFTER = re.compile(
    r" ?(?:\\?(?:sqrt|pi|ln|log|sin|cos|tan)(?![a-z])|[\u221a\u03c0]|\^|/ ?[\\\u221a\u03c0])"
)
_OPERATOR_BEFORE = re.compile(
    r"(?:sqrt|\u221a|\\ln|\\log|\\sin|\\cos|\\tan|(?:\\pi|\u03c0) ?/) ?[{(]?$|\\[dt]?frac\{.*$"
)
_CIRCUMSTANCE = re.compile(r"\b(?:in|into|across|among|over|after|within|per|for|all|each of)(?: the)? $")
_SUPERSCRIPTS = re.compile("[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212"), "-") | {0x2044: "/"}


@dataclass(frozen=True, slots=True)
class Amount:
    value: Fraction
    scale: str
    """The word, such as "million", that `value` includes."""
    unit: Unit


def plain(text: str) -> str:
    """Without the LaTeX and the typography around numbers and units."""
    if not text.isascii():
        text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f\u2019](?=\d{3}(?!\d))", ",", text)
        text = re.sub("(?=[\u00bc-\u00be\u2150-\u215e])", " ", _SUPERSCRIPTS.sub(r"^{\g<0>}", text))
        text = unicodedata.normalize("NFKC", text).translate(_DASHES)
    if "\\" in text or "^" in text:
        text = re.sub(r"\\[,!]|\\(?=[$%])", "", text)
        text = re.sub(r"\^\{?\\circ\}?", "°", re.sub(r"\\[ ;:]|~|\\cdot(?= ?\\[tm])", " ", text))
        text = re.sub(r"\\(?:text\w*|mbox|math[br]\w+)\{([^{}]*)\}", r"\1", text)
        text = re.sub(r"(-?)(\d{0,30}) ?\\[dt]?frac(?:\{(-?)(\d+)\}|(\d))(?:\{(\d+)\}|(\d))", _unfrac, text)
        text = re.sub(
            r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7\u00b7]) ?10\^[{(]?([-+]?\d{1,3})[})]?", r"e\1", text
        )
        text = re.sub(r"(?<![\w.^])([1-9]\d{0,2})\^(?:\{(-?\d\d?)\}|(-?\d\d?)(?![\d^]|\.\d))", _power, text)
    return text.replace("{,}", ",")


def _power(match: re.Match[str]) -> str:
    return str(Fraction(match[1]) ** int(match[2] or match[3]))


def _unfrac(match: re.Match[str]) -> str:
    fraction = f"{match[4] or match[5]}/{match[6] or match[7]}"
    mixed = f"{match[2]} {fraction}".lstrip()
    # A minus sign may stand before the fraction and in it. Two cancel out.
    if match[1] != (match[3] or ""):
        return f" -{mixed}"
    return f" {mixed}"


def _value(match: re.Match[str]) -> Fraction:
    if match[0].isdigit():
        return Fraction(int(match[0]))
    if match["decimal"]:
        value = Fraction(match["decimal"].replace(",", "") + (match["exponent"] or ""))
    else:
        value = int(match["whole"] or 0) + Fraction(int(match["top"]), int(match["bottom"]))
    if match["minus"]:
        value = -value
    return value * math.prod(SCALES[word] for word in _scales(match))


def _scales(match: re.Match[str]) -> list[str]:
    return _SCALE.findall((match["scale"] or "").lower())


def _amount(match: re.Match[str]) -> Amount:
    text, start = match.string, match.start("minus") + 1 if match["minus"] else max(match.start() - 1, 0)
    unit = unit_of(text[match.end() : match.end() + 80].lstrip("*$} "))
    # Two dollar signs in a line may enclose mathematics.
    line = text[max(start - 200, 0) : start + 200]
    if text[start] in "€£¥" or (text[start] == "$" and line.count("$") == 1):
        unit.above = unit_of(text[start]).above
    return Amount(_value(match), "".join(_scales(match)[-1:]), unit)


def amounts_in(text: str) -> list[Amount]:
    return [_amount(match) for match in _NUMBER.finditer(plain(text))]


def implied_scale(question: str, gold: Amount, given: Amount) -> str | None:
    """The word of scale that one of the two leaves out because the question has it."""
    if bool(gold.scale) == bool(given.scale):
        return None
    # A gold answer of "8" to a question about millions may mean 8 million. A reply has to be asked for that.
    asked = rf"\b(?:in|how many) {gold.scale}" if gold.scale else rf"\b{given.scale}"
    if not re.search(asked, question, re.IGNORECASE):
        return None
    return gold.scale or given.scale


def numbers_in(text: str) -> list[Fraction]:
    return [_value(match) for match in _NUMBER.finditer(plain(text))]


@lru_cache(maxsize=4096)
def only_number(text: str) -> Amount | None:
    """The number that a gold answer gives, perhaps with a unit or after a worked solution's marker."""
    found = list(_NUMBER.finditer(plain(final_answer(text) or text)))
    return _whole_amount(found[0]) if len(found) == 1 else None


def final_number(reply: str, question: str = "") -> Amount | None:
    """The number that a reply marks as its answer, or else the one that its last words give."""
    marked = _narrowed(plain(final_answer(reply, _is_number) or ""))

    first = _NUMBER.search(marked)
    if first and not re.search(r"[A-Za-z]", marked[: first.start()]):
        # "5 apples in 3 boxes" answers 5, but "5 or 6" and "5 + 1" do not.
        if _UNFINISHED.match(marked, first.end()):
            return None
        return _whole_amount(first)
    if first:
        return _last_value(marked, question)
    word = re.split(r"\W", marked.lower())[0]
    if word in _WORDS.split():
        return amounts_in(f"{_WORDS.split().index(word)}{marked[len(word) :]}")[0]
    return _last_value(plain(reply[-TAIL:]), question)


def _narrowed(marked: str) -> str:
    """The part of a marked answer that holds its number, with commas in place of the spaces in 1 000."""
    sentence = first_sentence(marked)
    if _NUMBER.search(sentence):
        marked = sentence
    if "=" in marked and numbers_in(marked.rpartition("=")[2]):
        marked = marked.rpartition("=")[2]
    if re.fullmatch(r"\s*-?\d{1,3}(?: \d{3})+\D*", marked):
        marked = re.sub(r"(?<=\d) (?=\d)", ",", marked)
    return marked


def _is_number(text: str) -> bool:
    """Whether the text is one number, with at most a unit after it."""
    text = plain(text).rpartition("=")[2].lstrip(" $€£*")
    found = _NUMBER.match(text)
    return bool(found and len(text[found.end() :].split()) <= 2) or text.rstrip(".").lower() in _WORDS.split()


def _last_value(text: str, question: str) -> Amount | None:
    """From "It holds 12 bolts in 3 bags" this takes 12, unless the question already had the 12."""
    found = list(_NUMBER.finditer(text))
    if not found:
        return None
    last = found[-1]
    start = max(text.rfind(end, 0, last.start()) for end in (". ", "\n", "! ", "? "))
    beside = [each for each in found[-10:] if each.start() > start]
    bold = [each for each in beside if text.count("**", start + 1, each.start()) % 2]
    if len(bold) == 1:
        return _whole_amount(bold[0])
    if (
        beside[1:]
        and _CIRCUMSTANCE.search(text[: last.start()][-20:])
        and text[last.end() :][:2].strip().isalpha()
    ):
        given = numbers_in(question[-TAIL:])
        if _value(last) in given or _value(beside[-2]) not in given:
            return _whole_amount(beside[-2])
    return _whole_amount(last)


def _whole_amount(match: re.Match[str]) -> Amount | None:
    before = match.string[max(match.start() - 30, 0) : match.start()].rpartition("$")[2]
    if _FACTOR_AFTER.match(match.string, match.end()) or _OPERATOR_BEFORE.search(before):
        return None
    return _amount(match)
