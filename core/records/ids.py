"""Ids, seeds and fingerprints: hashes of content, never of a path, a URL or the time."""

import hashlib
import random
from pathlib import Path

import orjson


def digest(*parts: object) -> str:
    """Hash JSON-like values to 24 hex digits. The order of a mapping's keys does not count."""
    return new_hash(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()


def new_hash(data: bytes) -> hashlib.blake2b:
    return hashlib.blake2b(data, digest_size=12)


def seed_of(*parts: object) -> int:
    """A seed that fits a signed 32-bit integer, which every server accepts."""
    return int(digest(*parts)[:8], 16) >> 1


def rng_of(*parts: object) -> random.Random:
    return random.Random(int(digest(*parts), 16))


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
