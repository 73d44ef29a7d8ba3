"""Finds, fetches and unpacks files."""

import io
import json
import lzma
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO, TextIO

import fsspec
from fsspec.compression import compr

from misstep.models.telemetry import turn_off_telemetry
from misstep.records.errors import InputError
from misstep.sandbox.scratch import new_path

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

DAMAGE = (ZstdError, lzma.LZMAError, zlib.error, EOFError, OSError)
"""What unpacking a damaged or unreadable file raises."""
_PACKED = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bz2"}
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".xlsx")


def suffix_of(name: str) -> str:
    """The suffix that names the format: `.csv` for `tasks.csv.gz`."""
    path = PurePosixPath(name.lower())
    if path.suffix in (".gz", ".zst", ".xz", ".bz2"):
        path = PurePosixPath(path.stem)
    return path.suffix


def is_data_file(name: str) -> bool:
    """Hidden files, and the lock files that Excel leaves, do not count."""
    return suffix_of(name) in _SUFFIXES and not Path(name).name.startswith((".", "~$"))


def public_name(written: str) -> str:
    """A path's last part. A URL's query and its login may be keys."""
    path = written.removeprefix("file://")
    if "://" in path:
        path = path.partition("?")[0].rpartition("@")[2]
    return PurePosixPath(path).name or path


@contextmanager
def local_path(written: str, folder: Path = Path(), most_bytes: int | None = None) -> Iterator[Path]:
    """A URL's file or folder is copied to this machine, and removed on leaving."""
    if "://" not in written:
        yield folder / Path(written).expanduser()
        return
    scratch = new_path()
    try:
        yield _fetch(written, scratch, most_bytes)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _fetch(url: str, scratch: Path, most_bytes: int | None) -> Path:
    turn_off_telemetry()
    name = public_name(url)
    copy = scratch / name
    try:
        # A file system that was used before may remember an old listing.
        system, remote = fsspec.url_to_fs(url, skip_instance_cache=True)
        found = system.info(remote)
        if most_bytes and (found["size"] or 0) > most_bytes:
            raise InputError(f"{name}: larger than the limit of {most_bytes / 2**30:g} GiB.")
        scratch.mkdir()
        if found["type"] == "file":
            system.get_file(remote, str(copy))
        else:
            _fetch_folder(system, remote, copy)
    except InputError:
        raise
    except Exception as error:  # Each file system raises its own kinds, whose text may hold the whole URL.
        cause = error if isinstance(error, ImportError) or "://" not in str(error) else type(error).__name__
        raise InputError(f"{name}: its URL cannot be read ({cause}). Check it, and your access.") from None
    return copy


def _fetch_folder(system: fsspec.AbstractFileSystem, remote: str, copy: Path) -> None:
    """File by file, since fsspec's `get` would take a name such as `run[1]` for a pattern."""
    copy.mkdir()
    for file in system.find(remote):
        inside = PurePosixPath(file).relative_to(remote)
        if ".." in inside.parts:
            raise ValueError("it lists a file outside its folder")
        if not file.endswith("/"):  # S3 may mark a folder with an empty file.
            (copy / inside).parent.mkdir(parents=True, exist_ok=True)
            system.get_file(file, str(copy / inside))


def head_of(file: BinaryIO) -> bytes:
    head = file.read(32)
    file.seek(0)
    return head


@contextmanager
def unpacked(path: Path) -> Iterator[BinaryIO]:
    """The content decides, since files are often misnamed."""
    with ExitStack() as held:
        file = held.enter_context(path.open("rb"))
        head = head_of(file)
        codec = next((name for magic, name in _PACKED.items() if head.startswith(magic)), None)
        if codec:
            file = held.enter_context(compr[codec](file, mode="rb"))
        yield file


def encoding_of(head: bytes) -> str:
    """UTF-8, -16 or -32, with a byte order mark or without."""
    return json.detect_encoding(head)


def as_text(file: BinaryIO) -> TextIO:
    """Bytes that are not of its encoding come through as surrogates, and so spoil only their own record."""
    return io.TextIOWrapper(file, encoding_of(head_of(file)), errors="surrogateescape")
