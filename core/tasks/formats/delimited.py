"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress

from misstep.records.errors import InputError
from misstep.tasks import limits
from misstep.tasks.columns import Request
from misstep.tasks.formats.grid import Header, Line, body, find_header, is_blank, positions
from misstep.tasks.rows import Row

_SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n', re.IGNORECASE)
_EXCEL_TEXT = re.compile(r'="([^"]*)"')


def read_delimited(text: str, request: Request) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FIELD))
    separator, header = _separator(text, request)
    at = positions(header, request)
    quoted = not (separator == "\t" and _is_bare_tsv(text, request))
    width = None
    for place, cells in body(_lines(text, separator, request, quoted), header):
        # Empty fields at the end are harmless only if every row has them: an unquoted 1,000 adds one too.
        fits = len(cells) >= header.width and all(map(is_blank, cells[header.width :]))
        width = width or (len(cells) if fits else None)
        if fits and len(cells) in (width, header.width):
            values = {key: _unwrapped(str(cells[index])) for key, index in at.items()}
            yield Row(request.name, place, values, semicolons=separator == ";")
        else:
            yield Row(request.name, place, {}, _ragged(len(cells), header.width, separator))


def _ragged(fields: int, width: int, separator: str) -> str:
    fix = f"Put quotes around a value that holds {separator!r}" if fields > width else "Add those it lacks"
    return f"the header has {width} fields and this row has {fields}. {fix}."


def _unwrapped(cell: str) -> str:
    """Exports write `="007"` to keep Excel from dropping the zeros."""
    found = _EXCEL_TEXT.fullmatch(cell)
    return found[1] if found else cell


def _separator(text: str, request: Request) -> tuple[str, Header]:
    """The separator under which the wanted columns appear."""
    hint = _EXCEL_HINT.match(text)
    headers, failure = {}, None
    for separator in hint[1] if hint else _SEPARATORS:
        try:
            headers[separator] = find_header(_lines(text, separator, request, strict=False), request)
        except InputError as error:
            failure = error
    if failure and not headers:
        raise failure
    return min(headers.items(), key=lambda item: item[1].rank)


def _is_bare_tsv(text: str, request: Request) -> bool:
    """Many programs write TSV with no quoting at all, so a value may begin with a quotation mark."""
    if '"' not in text or len({line[0].count("\t") for line in _LINE.finditer(text) if line[0].strip()}) > 1:
        return False
    with suppress(InputError):
        # Each line looks like a whole row. If quoting joins some of them, it is not quoting.
        if not any("\n" in str(cell) for _, cells in _lines(text, "\t", request) for cell in cells):
            return False
    request.warnings.append(f"{request.name}: its quotation marks do not pair up, so they are read as text.")
    return True


def _lines(
    text: str, separator: str, request: Request, quoted: bool = True, strict: bool = True
) -> Iterator[Line]:
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=strict,
    )
    row, place = 1, "row 1"
    try:
        for cells in reader:
            if row > 1 or not _EXCEL_HINT.match(text):
                yield place, cells
            row, line = row + 1, reader.line_num + 1
            place = f"row {row}" if row == line else f"row {row} (line {line})"
    except csv.Error as error:
        cause = (
            f"a value is longer than the limit of {limits.MAX_FIELD:,} characters. Shorten it."
            if "field limit" in str(error)
            else 'a quoted value does not end where it should. Close it, and write a quote inside it as "".'
        )
        raise InputError(f"{request.name}, {place}: {cause}") from None
