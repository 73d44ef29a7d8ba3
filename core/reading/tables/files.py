"""Opens a table's file, and hands it to the reader of its format."""

import io
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from misstep.reading import limits, parquet
from misstep.reading.columns import Request, locate, require
from misstep.reading.files import DAMAGE, encoding_of, head_of, suffix_of, unpacked
from misstep.reading.rows import Row
from misstep.reading.tables.delimited import read_delimited
from misstep.reading.tables.json_records import read_json
from misstep.reading.tables.xlsx import read_xlsx
from misstep.records.errors import InputError

_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (.xls) or one with a password. Save it as .xlsx, without one",
    b"%PDF-": "a PDF. Export the table as CSV",
    (b"ARROW1", b"\xff\xff\xff\xff"): "an Arrow file. Save it as Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    (b"<!DOCTYPE", b"<!doctype"): "a web page, not the data. Download the raw file",
}


def read_file(path: Path, request: Request) -> Generator[Row, None, None]:
    try:
        limits.check_size(request.name, path.stat().st_size)
        with unpacked(path) as file:
            if isinstance(file, io.BufferedReader):
                yield from _rows(file, path, request)
            else:
                yield from _rows(_whole(file, request), path, request)
    except OSError as error:
        raise InputError(f"{request.name}: cannot be read: {error.strerror or error}.") from error


def _whole(packed: BinaryIO, request: Request) -> BinaryIO:
    """Measured first, so that a file past the limit takes no memory."""
    try:
        while packed.read(2**20):
            limits.check_size(request.name, packed.tell(), " once unpacked")
        packed.seek(0)
        return io.BytesIO(packed.read())
    except DAMAGE as error:
        raise InputError(f"{request.name}: it is damaged or cut short ({error}). Copy it again.") from error


def _rows(file: BinaryIO, path: Path, request: Request) -> Iterator[Row]:
    """The content decides the format where it can, since files are often misnamed."""
    head = head_of(file)
    if head.startswith(b"PK\x03\x04"):
        return read_xlsx(file, request)
    for magic, what in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{request.name}: this is {what}.")
    if request.sheet:
        request.warnings.append(f"{request.name}: tasks.sheet is ignored, since this is not a workbook.")
    if head.startswith(parquet.MAGIC):
        return _parquet_rows(file, request)
    text = _text(file.read(), request)
    if "json" in suffix_of(path.name) or "".join(text[:200].split()).startswith(('{"', '[{"')):
        return read_json(text, request)
    return read_delimited(text, request)


def _parquet_rows(file: BinaryIO, request: Request) -> Iterator[Row]:
    names: dict[str, str] = {}

    def choose(header: list[str]) -> list[str]:
        require(header, request.columns, request.name)
        names.update({key: header[at] for key, at in locate(header, request.columns, request.name).items()})
        return sorted(set(names.values()))

    try:
        for number, row in enumerate(parquet.parquet_rows(file, limits.MAX_BYTES, choose), 1):
            yield Row(request.name, f"row {number}", {key: row[name] for key, name in names.items()})
    except ValueError as error:
        raise InputError(
            f"{request.name}: not a readable Parquet file ({error}). Export it again."
        ) from error


def _text(data: bytes, request: Request) -> str:
    """The decoded text, with one kind of line end."""
    try:
        text = data.decode(request.encoding or encoding_of(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise _undecodable(error, request.name) from None
    text = re.sub(r"\r\r\n|\r\n?", "\n", text).rstrip("\x1a\0")
    if not text or text.isspace():
        raise InputError(f"{request.name}: the file is empty. Export the tasks again.")
    return text


def _undecodable(error: UnicodeDecodeError, name: str) -> InputError:
    """The guess is only shown. On a few accented letters it is wrong more often than right."""
    from charset_normalizer import from_bytes

    line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
    message = (
        f"{name}, line {line}: the bytes here are not {error.encoding.upper()}. "
        "Save it as UTF-8, or name its encoding in tasks.encoding. "
        "Excel saves Western European text as cp1252."
    )
    guess = from_bytes(error.object[max(error.start - 2**16, 0) : error.start + 2**16]).best()
    if guess:
        message += f" If it is in another language, it may be {guess.encoding}."
    return InputError(message)
