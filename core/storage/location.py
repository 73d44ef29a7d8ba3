"""Where an output folder is. One at a URL has a working copy in the cache folder, which stands in for it."""

import os
import re
from functools import cache
from pathlib import Path

from misstep.records.cache import cache_folder
from misstep.records.errors import InputError
from misstep.records.ids import digest
from misstep.storage.remote import Remote

_COPIES = "outputs"
_URL_FILE = ".url"
# `Path` turns `s3://bucket` into `s3:/bucket`, and `file:///folder` into `file:/folder`.
_URL = re.compile(r"([a-z][a-z0-9+:]+):/+(.*)", re.DOTALL | re.IGNORECASE)


def url_in(given: str | os.PathLike[str]) -> str | None:
    """None for a local path."""
    found = _URL.fullmatch(os.fspath(given))
    if not found:
        return None
    scheme, rest = found[1].lower(), found[2].rstrip("/")
    if "?" in rest or re.match(r"[^/]*:.*@", rest):
        raise InputError(
            f"The {scheme} URL has a password or a query, which would reach logs. "
            "Put credentials in the environment, or in fsspec's configuration."
        )
    if re.search(r"[*[]", rest):
        raise InputError(f"{scheme}://{rest} has a * or a [, which fsspec takes for a pattern.")
    if not rest:
        raise InputError(f"{scheme}:// names no place. Write {scheme}://bucket/folder.")
    if scheme == "file":
        return f"file:///{rest}"
    return f"{scheme}://{rest}"


def out_folder(out: str | os.PathLike[str]) -> Path:
    """The local folder that `Build`, `Store` and `State` take. This does not reach the URL."""
    url = url_in(out)
    if url is None:
        return Path(out)
    folder = cache_folder().resolve() / _COPIES / digest(url)
    draft = folder / f"{_URL_FILE}.{os.getpid()}"
    try:
        if not (folder / _URL_FILE).exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_text(url, encoding="utf-8")
            draft.replace(folder / _URL_FILE)
    except OSError as error:
        raise InputError(
            f"Cannot keep a working copy of {url} in {folder}: {error.strerror}. Set MISSTEP_CACHE."
        ) from None
    return folder


def url_of(out: Path) -> str | None:
    """None unless `out` is a working copy. A copy of one, or a folder that names a URL itself, is none."""
    if out.parent.name != _COPIES or out.parent != cache_folder().resolve() / _COPIES:
        return None
    try:
        return (out / _URL_FILE).read_text("utf-8")
    except FileNotFoundError:
        raise InputError(f"The working copy {out} was deleted. Run the same command again.") from None


def remote_of(out: Path) -> Remote | None:
    url = url_of(out)
    if url is None:
        return None
    return _connected(url)


def shown(path: Path) -> str:
    """An output folder or anything in one, as the user knows it."""
    for folder in (path, *path.parents):
        url = url_of(folder)
        if url:
            return "/".join([url, *path.relative_to(folder).parts])
    return str(path)


def as_text(path: Path) -> str:
    """The URL or the absolute path, from which `out_folder` gives the same folder in any process."""
    return shown(path.resolve())


@cache
def _connected(url: str) -> Remote:
    return Remote(url)
