"""Finds the compressed data in a file, so that it too can be searched for keys.

Streams are found by their first bytes, wherever they lie. That covers an archive's members, git's objects,
and the text of a PDF or a PNG.
"""

import bz2
import hashlib
import lzma
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

from misstep.records.compression import ZstdDecompressor, ZstdError
from misstep.records.scrub import Scrubber

MOST_BYTES = 512 * 2**20
"""Of a file, and of all that it unpacks to."""
_DEEPEST = 8
_PIECE, _LONGEST_KEY = 2**22, 2**13
_ZIP_MEMBER = b"PK\x03\x04"
_GIT_PACK = b"PACK\0\0\0\2"
_STREAMS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b\x08": lambda: zlib.decompressobj(zlib.MAX_WBITS + 16),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ\0": lzma.LZMADecompressor,
    b"\x28\xb5\x2f\xfd": ZstdDecompressor,
    **dict.fromkeys((b"x\x01", b"x^", b"x\x9c", b"x\xda"), zlib.decompressobj),
}
_START = re.compile(b"|".join(map(re.escape, [_ZIP_MEMBER, _GIT_PACK, *_STREAMS])))
# 7z, RAR, LZ4, compress and Parquet.
_UNREAD_FORMATS = (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"\x04\x22\x4d\x18", b"\x1f\x9d", b"PAR1")
_ZIP_DEFLATE = 8
# Deflate64, LZMA and PPMd.
_ZIP_UNREAD = (9, 14, 98)
_GIT_KINDS = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}
_DELTA_BY_PLACE, _DELTA_BY_NAME = 6, 7


class Unreadable(Exception):
    """A part of the file cannot be looked into."""


def holds_private(content: bytes, scrub: Scrubber) -> bool:
    """Whether a file holds a key or a home folder, or has a part that cannot be searched for one."""
    try:
        return any(
            scrub.finds_private(piece) for layer in Unpacker().layers(content) for piece in _pieces(layer)
        )
    except Unreadable:
        return True


def _pieces(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), _PIECE):
        yield data[start : start + _PIECE + _LONGEST_KEY]


class Unpacker:
    """For one file."""

    def __init__(self) -> None:
        self._room = MOST_BYTES

    def layers(self, data: bytes, depth: int = 0) -> Iterator[bytes]:
        """The data, and all that is compressed inside it, at any depth."""
        yield data
        if depth > _DEEPEST or data.startswith(_UNREAD_FORMATS):
            raise Unreadable
        place = 0
        while start := _START.search(data, place):
            parts, place = self._unpack(data, start[0], start.start())
            for part in parts:
                yield from self.layers(part, depth + 1)

    def _unpack(self, data: bytes, signature: bytes, at: int) -> tuple[list[bytes], int]:
        """What begins here, and the place from which to search on."""
        if signature == _GIT_PACK:
            with suppress(LookupError, ValueError):
                return self._git_objects(data, at)
            # A program that reads packs holds the signature too, so only a file that begins with it is one.
            if at == 0:
                raise Unreadable
            return [], at + 1
        if signature == _ZIP_MEMBER:
            header = data[at : at + 30].ljust(30, b"\0")
            method, name, extra = struct.unpack("<8xH16xHH", header)
            if method in _ZIP_UNREAD:
                raise Unreadable
            if method != _ZIP_DEFLATE:
                # Its content is plain, or begins with a signature of its own.
                return [], at + 1
            content, end = self._inflate(zlib.decompressobj(-zlib.MAX_WBITS), data, at + 30 + name + extra)
        else:
            content, end = self._inflate(_STREAMS[signature](), data, at)
        return [content], end or at + 1

    def _inflate(self, stream: Any, data: bytes, at: int) -> tuple[bytes, int | None]:
        """As much as can be read, and the place where the stream ends, if it is whole."""
        parts, size = [], 256
        with suppress(zlib.error, OSError, lzma.LZMAError, ZstdError):
            while at < len(data) and not stream.eof:
                piece = data[at : at + size]
                parts.append(stream.decompress(piece, self._room + 1))
                self._take(len(parts[-1]))
                at, size = at + len(piece), min(2 * size, 2**16)
        if stream.eof:
            return b"".join(parts), at - len(stream.unused_data)
        return b"".join(parts), None

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Unreadable

    def _git_objects(self, data: bytes, start: int) -> tuple[list[bytes], int]:
        """A pack holds most versions of a file as changes to another version, which may split a key."""
        file = BytesIO(data)
        file.seek(start + len(_GIT_PACK))
        objects: dict[int | bytes, tuple[bytes, bytes]] = {}
        contents = []
        for _ in range(int.from_bytes(file.read(4))):
            place = file.tell()
            code = data[place] >> 4 & 7
            _skip_size(file)
            base = None
            if code == _DELTA_BY_PLACE:
                base = objects[place - _read_distance(file)]
            elif code == _DELTA_BY_NAME:
                base = objects[file.read(20)]
            content, end = self._inflate(zlib.decompressobj(), data, file.tell())
            if end is None:
                raise ValueError("the object breaks off")
            file.seek(end)
            if base:
                kind, content = base[0], self._patched(base[1], content)
            else:
                kind = _GIT_KINDS[code]
            name = hashlib.sha1(b"%s %d\0%s" % (kind, len(content), content), usedforsecurity=False).digest()
            objects[place] = objects[name] = kind, content
            contents.append(content)
        return contents, file.tell()

    def _patched(self, base: bytes, delta: bytes) -> bytes:
        file, parts = BytesIO(delta), []
        _skip_size(file)
        _skip_size(file)
        while file.tell() < len(delta):
            order = file.read(1)[0]
            if order < 0x80:
                parts.append(file.read(order))
            else:
                # Its bits say which bytes of the offset and of the length follow.
                fields = b"".join(file.read(order >> bit & 1) or b"\0" for bit in range(7))
                offset = int.from_bytes(fields[:4], "little")
                length = int.from_bytes(fields[4:], "little") or 2**16
                parts.append(base[offset : offset + length])
            self._take(len(parts[-1]))
        return b"".join(parts)


def _skip_size(file: BytesIO) -> None:
    """Skips a number whose last byte is the first without the high bit."""
    while file.read(1)[0] & 0x80:
        pass


def _read_distance(file: BytesIO) -> int:
    distance = -1
    while True:
        byte = file.read(1)[0]
        distance = (distance + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return distance
