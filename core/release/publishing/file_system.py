"""Puts a validated release at an fsspec URL: its files, checked, and then the pointer to it.

`URL/releases/<name>/` holds each release whole, and `URL/latest.json` names the newest.
"""

import hashlib
import json
import re
from typing import Any

from misstep.models.retry import Again, retried_sync
from misstep.recipe.operation import PublishSpec
from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import file_sha256
from misstep.release.publishing.changes import Changes, Publication, losses, refuse_losses
from misstep.release.release import Release

POINTER_VERSION = 1
ATTEMPTS = 6


def file_system(url: str) -> tuple[Any, str]:
    """Its credentials come from the environment, or from fsspec's own configuration."""
    from fsspec.core import url_to_fs

    try:
        system, root = url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
    except Exception as error:  # Each back end has errors of its own.
        how = " Install `misstep[s3]`." if isinstance(error, ImportError) and url.startswith("s3") else ""
        raise InputError(f"Cannot use {url}: {error}.{how}") from None
    return system, root.rstrip("/")


def publish(release: Release, target: PublishSpec, dry_run: bool = False) -> Publication:
    """The caller has validated the release. Each attempt starts afresh from what is there."""
    assert target.url
    system, root = file_system(target.url)

    def attempt() -> Publication:
        try:
            return _Place(system, root, release, target).bring_up_to_date(dry_run)
        except MisstepError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"[:300]
            if isinstance(error, FileNotFoundError):
                raise InputError(f"Cannot publish to {target.url} ({problem}).") from None
            if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                raise InputError(f"{target.url} refused to be written to ({problem}).") from None
            raise Again(problem) from None

    try:
        return retried_sync(attempt, ATTEMPTS)
    except Again as problem:
        raise MisstepError(f"Cannot publish to {target.url} ({problem}). It is safe to try again.") from None


class _Place:
    def __init__(self, system: Any, root: str, release: Release, target: PublishSpec) -> None:
        self._system, self._root, self._release, self._target = system, root, release, target
        self._name = release.manifest.release
        self._folder, self._pointer = f"{root}/releases/{self._name}", f"{root}/latest.json"

    def bring_up_to_date(self, dry_run: bool) -> Publication:
        release, current = self._release, self._current()
        url = f"{str(self._target.url).rstrip('/')}/releases/{self._name}"
        there = self._read(f"{self._folder}/manifest.json")
        if there and there != (release.path / "manifest.json").read_bytes():
            raise MisstepError(f"{self._target.url} already has a release {self._name}, with other files.")
        if there and current == self._name:
            return Publication(url, self._name, Changes([], []))
        before = (current and self._read(f"{self._root}/releases/{current}/manifest.json")) or b"{}"
        refuse_losses(self._name, self._target, losses(release, before))
        earlier = {name: file["sha256"] for name, file in json.loads(before).get("files", {}).items()}
        same = {name for name, file in release.manifest.files.items() if earlier.get(name) == file.sha256}
        names = []
        if not there:
            # The manifest goes last, so a folder that has one is whole.
            names = [*release.manifest.files, "manifest.json"]
        if not dry_run:
            self._write(names, {name: f"{self._root}/releases/{current}/{name}" for name in same})
        return Publication(url, self._name, Changes([name for name in names if name not in same], []))

    def _write(self, names: list[str], copies: dict[str, str]) -> None:
        for name in names:
            self._send(name, copies.get(name))
        pointer, draft = {"format_version": POINTER_VERSION, "release": self._name}, f"{self._pointer}.draft"
        self._system.pipe_file(draft, json.dumps(pointer).encode())
        self._system.mv(draft, self._pointer)

    def _current(self) -> str | None:
        text = self._read(self._pointer)
        if text is None:
            return None
        try:
            pointer = json.loads(text)
            if pointer["format_version"] <= POINTER_VERSION and re.fullmatch(r"v[\w-]+", pointer["release"]):
                return str(pointer["release"])
        except (ValueError, LookupError, TypeError):
            pass
        raise InputError(f"{self._target.url} has a latest.json that this Misstep did not write.")

    def _send(self, name: str, copy_of: str | None) -> None:
        """A file that the last release has too is copied where it lies, and checked by its size alone."""
        system, local, remote = self._system, self._release.path / name, f"{self._folder}/{name}"
        # Any other path begins with a bucket. It has no folders, and `makedirs` would create a missing one.
        if remote.startswith("/"):
            system.makedirs(remote.rpartition("/")[0], exist_ok=True)
        if copy_of and system.exists(copy_of):
            system.cp_file(copy_of, remote)
            if system.size(remote) == local.stat().st_size:
                return
        draft = f"{remote}.draft" if name == "manifest.json" else remote
        system.put_file(str(local), draft)
        arrived = hashlib.sha256()
        with system.open(draft, "rb") as file:
            for block in iter(lambda: file.read(2**23), b""):
                arrived.update(block)
        if arrived.hexdigest() != file_sha256(local):
            raise MisstepError(
                f"What arrived in {self._target.url} is not the release ({name}). latest.json is unchanged."
            )
        if draft != remote:
            system.mv(draft, remote)

    def _read(self, path: str) -> bytes | None:
        try:
            return bytes(self._system.cat_file(path))
        except FileNotFoundError:
            return None
