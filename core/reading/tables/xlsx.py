"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any, BinaryIO

from misstep.reading import limits
from misstep.reading.columns import Request, plain
from misstep.reading.numbers import spell
from misstep.reading.rows import Row, Unreadable
from misstep.reading.tables.grid import Header, Line, body, find_header, positions
from misstep.records.errors import InputError, suggest

_NOT_COMPUTED = Unreadable("is a formula with no saved result. Open the file in a spreadsheet and save it.")
_LAST_ROW = 2**20


def read_xlsx(file: BinaryIO, request: Request) -> Iterator[Row]:
    try:
        yield from _rows(_Workbook(file, request.name), request)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        raise InputError(
            f"{request.name}: not a readable workbook ({error}). Save it again as .xlsx."
        ) from error


class _Workbook:
    def __init__(self, file: BinaryIO, name: str) -> None:
        with zipfile.ZipFile(file) as archive:
            limits.check_size(name, sum(part.file_size for part in archive.infolist()), " once unpacked")
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{name}: a zip archive, but no .xlsx workbook. Unpack it, or save it as .xlsx."
                )
            # Libraries that write formulas store 0 as each result, and ask the spreadsheet to compute them.
            self._stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
        self._file = file
        self._book = self._open(results=False)
        self.sheets = {sheet.title: sheet.sheet_state == "visible" for sheet in self._book.worksheets}

    def _open(self, results: bool) -> Any:
        from openpyxl import load_workbook

        with warnings.catch_warnings(action="ignore"):
            return load_workbook(self._file, read_only=True, data_only=results, keep_links=False)

    def lines(self, title: str) -> Iterator[Line]:
        """openpyxl gives formulas or their results, never both. Results are read only once needed."""
        results = None
        for number, cells in enumerate(_cells(self._book[title]), 1):
            if results is None and any(cell.data_type == "f" for cell in cells):
                results = islice(_cells(self._open(results=True)[title]), number - 1, None)
            saved_cells = cells if results is None else next(results)
            yield f"row {number}", list(map(self._value, cells, saved_cells))

    def _value(self, cell: Any, saved: Any) -> object:
        if cell.data_type != "f":
            return _shown(cell)
        if saved.data_type == "n" and (saved.value is None or (self._stale and saved.value == 0)):
            return _NOT_COMPUTED
        return _shown(saved)


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs state too small a range, which would hide rows.
    rows = islice(sheet.iter_rows(), _LAST_ROW)
    while True:
        with warnings.catch_warnings(action="ignore"):
            cells = next(rows, None)
        if cells is None:
            return
        yield cells


def _shown(cell: Any) -> object:
    """The value that the sheet's author typed or sees, but never rounded for display."""
    value = cell.value
    if cell.data_type == "e":
        return Unreadable(f"is the error {value}. Fix that cell.")
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # All that a spreadsheet shows: 0.1 + 0.2 is 0.3 there.
    style = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
    if "%" in style:
        return spell(Decimal(str(value)) * 100) + "%"
    if re.fullmatch("00+", style) and value >= 0 and value == int(value):
        return str(int(value)).zfill(len(style))
    return value


def _rows(book: _Workbook, request: Request) -> Iterator[Row]:
    title, header = _sheet(book, request)
    if len(book.sheets) > 1:
        request = replace(request, name=f"{request.name}, sheet {title!r}")
    at = positions(header, request)
    warned = False
    for place, cells in body(book.lines(title), header):
        values = {key: cells[index] if index < len(cells) else None for key, index in at.items()}
        row = Row(request.name, place, values)
        dated = [key for key in ("id", "answer") if isinstance(values.get(key), date | time | timedelta)]
        if dated and not warned:
            warned = True
            request.warnings.append(
                f"{request.name}, {place}: the {dated[0]} is a date or time, read as {row.raw(dated[0])}. "
                "If 1/2 or the like was meant, format the column as text and retype it."
            )
        yield row


def _sheet(book: _Workbook, request: Request) -> tuple[str, Header]:
    titles = [title for title, visible in book.sheets.items() if visible]
    if request.sheet:
        titles = [title for title in book.sheets if plain(title) == plain(request.sheet)]
        if request.sheet in titles:
            titles = [request.sheet]
        if not titles:
            raise InputError(
                f"{request.name}: there is no sheet {request.sheet!r}. {suggest(request.sheet, book.sheets)}"
            )
    headers = {title: find_header(book.lines(title), request) for title in titles}
    fitting = [title for title, header in headers.items() if not header.lacks]
    if len(fitting) > 1:
        raise InputError(
            f"{request.name}: the sheets {', '.join(map(repr, fitting))} all hold tasks. "
            "Choose one with tasks.sheet."
        )
    if not any(header.names for header in headers.values()):
        raise InputError(f"{request.name}: the sheet is empty. Export the tasks again.")
    return min(headers.items(), key=lambda item: item[1].rank)
