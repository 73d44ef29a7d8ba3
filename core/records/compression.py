"""Values as compressed bytes, for the journal."""

import sys
from typing import Any

import orjson

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdDecompressor, ZstdError, compress, decompress
else:
    from backports.zstd import ZstdDecompressor, ZstdError, compress, decompress

__all__ = ["ZstdDecompressor", "ZstdError", "compress", "decompress", "from_bytes", "to_bytes", "unpacked"]


def unpacked(data: bytes) -> bytes:
    """For stored data that may not be compressed."""
    try:
        return decompress(data)
    except ZstdError:
        return data


def to_bytes(value: object) -> bytes:
    return compress(orjson.dumps(value), 1)


def from_bytes(data: bytes) -> Any:
    return orjson.loads(decompress(data))
