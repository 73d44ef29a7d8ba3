"""Runs a user's SQL over a release, and writes the result as a table, JSON or CSV."""

import base64
import csv
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any, Literal, TextIO

import duckdb
import orjson

from misstep.analysis.scoring.text import aligned
from misstep.records.errors import InputError
from misstep.release.release import Release
from misstep.release.schemas import CONFIGS

Form = Literal["table", "json", "csv"]
Rows = Iterator[tuple[Any, ...]]
TABLE_ROWS, CELL_WIDTH = 200, 80


def run_query(release: Release, sql: str, form: Form, out: TextIO) -> None:
    if not sql.strip("; \t\r\n"):
        raise InputError('The query is empty. Try "SELECT count(*) FROM failures".')
    with release.connect() as connection:
        try:
            result = connection.execute(sql)
            if result is None or not result.description:
                return
            columns = [column[0] for column in result.description]
            # Fetched before anything is written, so that a mistake in the SQL prints no half result.
            first = result.fetchmany(1000)
            rest = chain.from_iterable(iter(lambda: result.fetchmany(1000), []))
            _WRITERS[form](columns, chain(first, rest), out)
        except duckdb.Error as error:
            tables = f"\nThe tables are {', '.join(CONFIGS)}." if "Table with name" in str(error) else ""
            raise InputError(f"The query failed. {str(error).strip()}{tables}") from None


def _table(columns: list[str], rows: Rows, out: TextIO) -> None:
    cells = [[_text(value, "NULL") for value in row] for row in islice(rows, TABLE_ROWS)]
    shown = [[_cut(cell) for cell in row] for row in cells]
    print(aligned([columns, *shown]), file=out)
    if next(rows, None) is not None:
        print(f"These are the first {TABLE_ROWS} rows. --json and --csv give them all.", file=out)
    elif shown != cells:
        print("Long values are cut. --json and --csv give them whole.", file=out)


def _cut(cell: str) -> str:
    return cell if len(cell) <= CELL_WIDTH else cell[: CELL_WIDTH - 3] + "..."


def _json(columns: list[str], rows: Rows, out: TextIO) -> None:
    for name in columns:
        if columns.count(name) > 1:
            raise InputError(f"Two columns are named {name!r}, and JSON would lose one. Rename it with AS.")
    out.write("[")
    for number, row in enumerate(rows):
        if number:
            out.write(",\n")
        out.write(_dumps(dict(zip(columns, row, strict=True))))
    out.write("]\n")


def _csv(columns: list[str], rows: Rows, out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(columns)
    writer.writerows([_text(value, "") for value in row] for row in rows)


def _text(value: object, null: str) -> str:
    if value is None:
        return null
    if isinstance(value, bool | list | tuple | dict):
        return _dumps(value)
    return _string(value)


def _dumps(value: object) -> str:
    try:
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS).decode()
    except orjson.JSONEncodeError as error:
        raise InputError(f"A value cannot be written as JSON ({error}). Cast it to VARCHAR.") from None


def _plain(value: object) -> float | str:
    return float(value) if isinstance(value, Decimal) else _string(value)


def _string(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_WRITERS: dict[Form, Callable[[list[str], Rows, TextIO], None]] = {
    "table": _table,
    "json": _json,
    "csv": _csv,
}
