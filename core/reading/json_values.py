"""The values in a JSON file: one to a line, one after another, or the items of a list."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TextIO

TOO_DEEP, TOO_LONG = "nested too deeply", "a number has too many digits"
_NOT_UTF_8 = "not UTF-8; save it as UTF-8"
LARGE_LIST = 2**25
"""A list that does not end within so many characters is read an item at a time."""
CHUNK = 2**21
_LONGEST_TOKEN = 16
"""Of the escapes and the words of JSON, such as -Infinity."""
# Joining two files leaves a byte order mark between them.
_VALUE_START = re.compile(r"[^\s\ufeff]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_NEXT_VALUE_LINE = re.compile(r"\n(?=\ufeff?[\[{])|\Z")


@dataclass(frozen=True, slots=True)
class Value:
    line: int
    text: str
    """As written. Empty for an item of a list."""
    value: Any = None
    problem: str | None = None
    """Why there is no value here. The rest of its list, or of its line, is left out too."""
    number: int | None = None
    """Its place in the list that holds it, from 1."""


@dataclass(frozen=True, slots=True)
class JsonReader:
    most: int
    """The characters that one value may have."""
    make_object: Callable[[list[tuple[str, Any]]], object] | None = None
    is_one_value: Callable[[Any], bool] = lambda first: False
    """Tells by a list's first item to keep the list whole."""

    def values(self, file: TextIO) -> Iterator[Value]:
        start = file.read(LARGE_LIST).lstrip()
        file.seek(0)
        if start.startswith("[") and next(self._in_text(start, 1)).problem:
            yield from self._in_stream(file)
            return
        read = self._in_document if _spans_lines(start) else self._in_lines
        for found in read(file):
            items = found.value
            if isinstance(items, list) and not (items and self.is_one_value(items[0])):
                for number, item in enumerate(items, 1):
                    yield Value(found.line, "", item, number=number)
            else:
                yield found

    def _in_document(self, file: TextIO) -> Iterator[Value]:
        text = file.read(self.most + 1)
        if len(text) > self.most:
            yield self._too_large(text, 1)
        else:
            yield from self._in_text(text, 1)

    def _in_lines(self, file: TextIO) -> Iterator[Value]:
        read_line = partial(file.readline, self.most + 1)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) <= self.most:
                yield from self._in_text(line.rstrip("\n"), number)
                continue
            yield self._too_large(line, number)
            while line and not line.endswith("\n"):
                line = read_line()

    def _too_large(self, text: str, line: int) -> Value:
        problem = f"larger than {self.most >> 20} MB; split it, or use JSON Lines"
        return Value(line, text[: 2**20], problem=problem)

    def _in_text(self, text: str, first_line: int) -> Iterator[Value]:
        """Not by orjson, which refuses NaN and rounds very large integers."""
        decoder = json.JSONDecoder(object_pairs_hook=self.make_object)
        line, start, end = first_line, 0, 0
        while found := _VALUE_START.search(text, end):
            line += text.count("\n", start, found.start())
            start = found.start()
            try:
                value, end = decoder.raw_decode(text, start)
                _check_decoded(text, start, end)
            except (ValueError, RecursionError) as error:
                end = next(_NEXT_VALUE_LINE.finditer(text, start)).end()
                yield Value(line, text[start:end], problem=_problem(error, first_line))
            else:
                yield Value(line, text[start:end], value)

    def _in_stream(self, file: TextIO) -> Iterator[Value]:
        items = _Lists(file, json.JSONDecoder(object_pairs_hook=self.make_object), self.most).items()
        number = 0
        try:
            for item in items:
                if number == 0 and self.is_one_value(item):
                    yield Value(1, "", [item, *items])
                    return
                number += 1
                yield Value(1, "", item, number=number)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at")
            problem = f"not valid JSON ({cause}), so the list is damaged or may be cut short"
            yield Value(1, "[", problem=problem, number=number + 1)
        except _TooLarge:
            yield replace(self._too_large("[", 1), number=number + 1)
        except (ValueError, RecursionError) as error:
            yield Value(1, "[", problem=_problem(error, 1), number=number + 1)


class _TooLarge(Exception):
    """An item of a list has more characters than one value may have."""


class _Lists:
    """The lists of a file, of which little more than one item is held at a time."""

    def __init__(self, file: TextIO, decoder: json.JSONDecoder, most: int) -> None:
        self._file, self._decoder, self._most = file, decoder, most
        self._text, self._at = "", 0

    def items(self) -> Iterator[Any]:
        while self._next_character():
            self._take("[")
            if self._next_character() == "]":
                self._take("]")
                continue
            yield self._item()
            while self._take(",", "]") == ",":
                yield self._item()

    def _next_character(self) -> str:
        """Moves past white space. Empty at the file's end."""
        while True:
            found = _VALUE_START.search(self._text, self._at)
            if found:
                self._at = found.start()
                return found[0]
            self._at = len(self._text)
            if not self._read_more():
                return ""

    def _take(self, *allowed: str) -> str:
        character = self._next_character()
        if character not in allowed:
            raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, allowed))}", "", 0)
        self._at += 1
        return character

    def _item(self) -> Any:
        self._next_character()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = self._near_end(error.pos) or error.msg.startswith("Unterminated string")
                if cut and self._read_more():
                    continue
                raise
            # A number may go on in the text that is not read yet.
            if self._near_end(end) and self._read_more():
                continue
            _check_decoded(self._text, self._at, end)
            self._at = end
            return value

    def _near_end(self, place: int) -> bool:
        return len(self._text) - place < _LONGEST_TOKEN

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long item is decoded only a few times."""
        held = self._text[self._at :]
        if len(held) > self._most:
            raise _TooLarge
        more = self._file.read(max(CHUNK, len(held)))
        if more:
            self._text, self._at = held + more, 0
        return bool(more)


def _check_decoded(text: str, start: int, end: int) -> None:
    if not text.isascii() and _UNDECODED.search(text, start, end):
        raise UnicodeError


def _spans_lines(text: str) -> bool:
    """Whether the first value goes on past the first line."""
    line = text.partition("\n")[0]
    try:
        json.loads(line)
    except json.JSONDecodeError as error:
        return error.pos == len(line)
    except (ValueError, RecursionError):
        pass
    return False


def _problem(error: Exception, first_line: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        line = first_line + error.lineno - 1
        return f"not valid JSON ({error.msg.removesuffix(' at')} at line {line}, column {error.colno})"
    if isinstance(error, UnicodeError):
        return _NOT_UTF_8
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return TOO_LONG
