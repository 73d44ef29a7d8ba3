"""The values in a JSON text of any size: one, a list of them, or one after another.

orjson cannot serve here: it refuses NaN, rounds very large integers, and must be told where a value ends.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

TOO_DEEP, TOO_LONG = "nested too deeply", "a number has too many digits"
# Between values go commas, comment lines, and the byte-order marks that joining files leaves.
_GAP = re.compile(r"(?:[\s,\ufeff\0\x1a]+|(?://|#|```)[^\n]*)*+")
_NEXT_LINE = re.compile(r"\n(?=\ufeff?[\[{])")
_AHEAD = 4096


@dataclass(frozen=True, slots=True)
class Value:
    line: int
    number: int | None
    """Its place in the list that holds it, from 1."""
    text: str
    value: Any = None
    problem: str | None = None
    """Why `text` is no value. The rest of its list, or of its line, is left out with it."""


def values_in(
    chunks: Iterable[str],
    most: int,
    decoder: json.JSONDecoder | None = None,
    is_one_value: Callable[[Any], bool] = lambda first: False,
) -> Iterator[Value]:
    """Each has at most `most` characters. `is_one_value` tells by its first item to keep a list whole."""
    text = _Text(iter(chunks), most, decoder or json.JSONDecoder())
    number: int | None = None
    opened = 0
    while following := text.after_gap():
        if number is not None and following == "]":
            text.at, number = text.at + 1, None
        elif number is None and following == "[" and not is_one_value(text.first_item()):
            text.at, number, opened = text.at + 1, 0, text.line
        else:
            number, line = None if number is None else number + 1, text.line
            try:
                value, end = text.decoded(0)
            except _Broken as broken:
                # Inside a list of several lines, what looks like the next value may be a part of this one.
                yield Value(
                    line, number, text.skip(all_of_it=bool(number) and line > opened), None, str(broken)
                )
                number = None
            else:
                yield Value(line, number, text.held[text.at : end], value)
                text.at = end
    if number is not None:
        yield Value(
            text.line, number + 1, "", None, "the list has no closing ']', so the file may be cut short"
        )


class _Broken(Exception):
    pass


class _Text:
    def __init__(self, chunks: Iterator[str], most: int, decoder: json.JSONDecoder) -> None:
        self._chunks, self._most, self._decoder = chunks, most, decoder
        self.held, self.at = "", 0
        self._line, self._counted = 1, 0

    @property
    def line(self) -> int:
        self._line, self._counted = self._line + self.held.count("\n", self._counted, self.at), self.at
        return self._line

    def after_gap(self) -> str:
        while True:
            # A comment may go on in the next chunk.
            end = self._past_gap(self.at)
            if len(self.held) - end > _AHEAD or not self._read_more():
                self.at = end
                return self.held[self.at : self.at + 1]

    def first_item(self) -> Any:
        try:
            return self.decoded(self._past_gap(self.at + 1) - self.at)[0]
        except _Broken:
            return None

    def decoded(self, ahead: int) -> tuple[Any, int]:
        too_large = f"larger than {self._most >> 20} MB; split it, or use JSON Lines"
        while True:
            try:
                value, end = self._decoder.raw_decode(self.held, self.at + ahead)
            except json.JSONDecodeError as error:
                if error.msg.startswith("Unterminated") or error.pos > len(self.held) - 16:
                    if len(self.held) - self.at > self._most:
                        raise _Broken(too_large) from None
                    if self._read_more():
                        continue
                line = self.line + self.held.count("\n", self.at, error.pos)
                where = f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
                raise _Broken(f"not valid JSON ({where})") from None
            except RecursionError:
                raise _Broken(TOO_DEEP) from None
            except ValueError:
                raise _Broken(TOO_LONG) from None
            if end - self.at > self._most:
                raise _Broken(too_large)
            return value, end

    def skip(self, all_of_it: bool) -> str:
        """Goes on to the next line that begins a value. Returns the start of what it passed."""
        passed = ""
        while True:
            found = None if all_of_it else _NEXT_LINE.search(self.held, self.at)
            end = found.end() if found else max(len(self.held) - 2, self.at)
            passed, self.at = (passed + self.held[self.at : min(end, self.at + 2**20)])[: 2**20], end
            if found:
                return passed
            if not self._read_more():
                passed, self.at = passed + self.held[self.at :], len(self.held)
                return passed

    def _past_gap(self, at: int) -> int:
        gap = _GAP.match(self.held, at)
        return gap.end() if gap else at

    def _read_more(self) -> bool:
        """As much again as is left, so that a long value is not parsed many times."""
        wanted, more = len(self.held) - self.at, []
        for chunk in self._chunks:
            more.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if more:
            self._line = self.line
            self.held, self.at, self._counted = "".join([self.held[self.at :], *more]), 0, 0
        return bool(more)
