"""The files at an fsspec URL, by their names below it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import digest


class Gone(MisstepError):
    """A file that was asked for is not there."""


class Remote:
    """Its credentials come from the environment, or from fsspec's own configuration."""

    def __init__(self, url: str) -> None:
        from fsspec.core import url_to_fs

        self.url = url
        try:
            self._system, root = url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
        except Exception as error:  # Each back end has errors of its own.
            advice = ""
            if isinstance(error, ImportError) and url.startswith("s3"):
                advice = " Install `misstep[s3]`."
            raise InputError(f"Cannot use {url}: {error}.{advice}") from None
        self._root: str = root.rstrip("/")
        with self._explained():
            self._require_bucket()

    def versions(self, under: str) -> dict[str, str]:
        """For each file that is `under` or lies in it, a text that changes whenever the file does."""
        with self._explained():
            found = self._system.find(f"{self._root}/{under}".rstrip("/"), detail=True)
        return {path.removeprefix(f"{self._root}/"): _version(info) for path, info in found.items()}

    def modified(self, name: str) -> float:
        """By the server's clock."""
        with self._explained():
            return float(self._system.modified(f"{self._root}/{name}").timestamp())

    def read(self, name: str) -> bytes:
        with self._explained():
            return bytes(self._system.cat_file(f"{self._root}/{name}"))

    def download(self, name: str, file: Path) -> None:
        with self._explained():
            self._system.get_file(f"{self._root}/{name}", str(file))

    def write(self, name: str, data: bytes) -> None:
        with self._replacing(name) as path:
            self._system.pipe_file(path, data)

    def upload(self, name: str, file: Path) -> None:
        with self._replacing(name) as path:
            self._system.put_file(str(file), path)

    def remove(self, *names: str) -> None:
        if names:
            with suppress(Gone), self._explained():
                self._system.rm([f"{self._root}/{name}" for name in names])

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """An object store shows a file only once it is whole, and has no folders. Others can rename."""
        path = f"{self._root}/{name}"
        with self._explained():
            if self._system.async_impl:
                yield path
                return
            folder, _, file = path.rpartition("/")
            self._system.makedirs(folder, exist_ok=True)
            yield f"{folder}/.{file}.draft"
            self._system.mv(f"{folder}/.{file}.draft", path)

    def _require_bucket(self) -> None:
        bucket = self._root.partition("/")[0]
        if bucket and not self._system.exists(bucket):
            raise InputError(f"Cannot use {self.url}: there is no bucket {bucket!r} that you may list.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MisstepError:
            raise
        except FileNotFoundError as error:
            raise Gone(f"Cannot use {self.url}: not found ({error}).") from None
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"[:300]
            if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                raise InputError(f"{self.url} refused access ({problem}).") from None
            raise MisstepError(
                f"Cannot use {self.url} ({problem}). Finished work is kept; the same command carries on."
            ) from None


def _version(info: dict[str, Any]) -> str:
    """S3 describes a file with more fields when it is asked for by name than when it is listed."""
    return digest(str(info.get("ETag") or sorted(info.items())))
