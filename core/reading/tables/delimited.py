"""CSV and TSV.

DuckDB finds the delimiter, and the csv module reads the cells. DuckDB's own reader would change some: it
keeps the space in `a, b`, joins `"a" "b"`, and skips the first rows if later ones are wider.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from misstep.reading import limits
from misstep.reading.columns import Request, missing
from misstep.reading.rows import Row
from misstep.reading.tables.grid import Line, body, find_header, is_blank, positions
from misstep.records.errors import InputError
from misstep.sandbox.scratch import new_path

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EXCEL_HINT = re.compile(r'\A"?sep=[,;\t|]"?[,;\t]*(?=\n)', re.IGNORECASE)
_EXCEL_TEXT = re.compile(r'\A="([^"]*)"\Z')
"""Exports write `="007"` to keep Excel from dropping the zeros."""
_SAMPLE = 2**14


def read_delimited(text: str, request: Request) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FIELD))
    text = _EXCEL_HINT.sub("", text)
    delimiter = _delimiter(text, request)
    header = find_header(_lines(text, delimiter, request, strict=False), request)
    at = positions(header, request)
    quoted = not (delimiter == "\t" and _is_bare_tsv(text, request))
    width = None
    for place, cells in body(_lines(text, delimiter, request, quoted), header):
        # Empty fields at the end are harmless only if every row has them: an unquoted 1,000 adds one too.
        fits = len(cells) >= header.width and all(map(is_blank, cells[header.width :]))
        if fits and not width:
            width = len(cells)
        if fits and len(cells) in (width, header.width):
            values = {key: _EXCEL_TEXT.sub(r"\1", str(cells[index])) for key, index in at.items()}
            yield Row(request.name, place, values, semicolons=delimiter == ";")
        else:
            yield Row(request.name, place, {}, _ragged(len(cells), header.width, delimiter))


def _ragged(fields: int, width: int, delimiter: str) -> str:
    fix = f"Put quotes around a value that holds {delimiter!r}" if fields > width else "Add those it lacks"
    return f"the header has {width} fields and this row has {fields}. {fix}."


def _delimiter(text: str, request: Request) -> str:
    """DuckDB is shown the table from the line that names the columns, since a title above misleads it."""
    import duckdb

    top = islice(_LINE.finditer(text), 2 * limits.HEADER_ROWS)
    header = min(top, key=lambda line: len(missing(re.split(r'[,;\t|"]', line[0]), request.columns)))
    sample = new_path(".csv")
    try:
        sample.write_text(text[header.start() : header.start() + _SAMPLE], "utf-8")
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
            sql = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true)"
            return str(connection.execute(sql, [str(sample)]).fetchall()[0][0])
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].replace(str(sample), request.name)
        raise InputError(f"{request.name}: it is not a CSV or TSV table ({cause}).") from None
    finally:
        sample.unlink(missing_ok=True)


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
    text: str, delimiter: str, request: Request, quoted: bool = True, strict: bool = True
) -> Iterator[Line]:
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    place = "row 1"
    try:
        for next_row, cells in enumerate(reader, 2):
            yield place, cells
            place = f"row {next_row}"
            if next_row != reader.line_num + 1:
                place += f" (line {reader.line_num + 1})"
    except csv.Error as error:
        cause = 'a quoted value does not end where it should. Close it, and write a quote inside it as "".'
        if "field limit" in str(error):
            cause = f"a value is longer than the limit of {limits.MAX_FIELD:,} characters. Shorten it."
        raise InputError(f"{request.name}, {place}: {cause}") from None
