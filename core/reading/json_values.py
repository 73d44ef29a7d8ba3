"""The values in a JSON file: one to a line, one after another, or the items of a list."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO

TOO_DEEP, TOO_LONG = "nested too deeply", "a number has too many digits"
_NOT_UTF_8 = "not UTF-8; save it as UTF-8"
LARGE_LIST = 2**25
"""A list that does not end within so many characters is read an item at a time."""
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
    make_object: type[dict[str, Any]] | None = None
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
                if not text.isascii() and _UNDECODED.search(text, start, end):
                    raise UnicodeError
            except (ValueError, RecursionError) as error:
                end = next(_NEXT_VALUE_LINE.finditer(text, start)).end()
                yield Value(line, text[start:end], problem=_problem(error, first_line))
            else:
                yield Value(line, text[start:end], value)

    def _in_stream(self, file: TextIO) -> Iterator[Value]:
        import ijson

        chunks = (chunk.encode() for chunk in iter(partial(file.read, 2**16), ""))
        # The C backend turns half of a surrogate pair into "?", and refuses 128-bit span ids.
        items = ijson.get_backend("python").items(
            ijson.from_iter(chunks), "item", map_type=self.make_object, use_float=True, multiple_values=True
        )
        number = 0
        try:
            for item in items:
                if number == 0 and self.is_one_value(item):
                    yield Value(1, "", [item, *items])
                    return
                number += 1
                yield Value(1, "", item, number=number)
        except UnicodeError:
            yield Value(1, "[", problem=_NOT_UTF_8, number=number + 1)
        except (ijson.JSONError, ValueError) as error:
            cause = str(error)[:100]
            problem = f"not valid JSON ({cause}), so the list is damaged or may be cut short"
            yield Value(1, "[", problem=problem, number=number + 1)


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
