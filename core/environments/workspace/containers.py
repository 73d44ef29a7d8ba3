"""The Docker and Podman runtime. An episode has one container, and restoring makes a new one."""

import io
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property

from misstep.environments.workspace import container_files, container_git
from misstep.environments.workspace.container import Container, Settings
from misstep.environments.workspace.container_engine import Engine
from misstep.environments.workspace.container_files import is_file, node_of
from misstep.environments.workspace.container_images import Image, prepare_image
from misstep.environments.workspace.files import Blocks, Changes, Node, walk
from misstep.environments.workspace.process import Ended, Order
from misstep.environments.workspace.runtime import Limits, Source
from misstep.environments.workspace.shell import copying
from misstep.records.errors import InputError, RunError

_START = {
    "docker": "Start Docker's daemon and let this user reach it",
    "podman": "Set Podman up for this user (on macOS, `podman machine start`)",
}
_LIMITS = {"memory": "memory_mb", "pids": "processes"}
_KEPT_ORIGINAL_BYTES = 16 * 2**20


class Containers:
    def __init__(self, program: str, network: bool) -> None:
        self._engine, self._network = Engine(program), network
        self._images: dict[Source, Image | RunError] = {}
        self._preparing: dict[Source, threading.Lock] = {}

    def check(self) -> list[str]:
        program, otherwise = self._engine.program, "or set `runtime: bubblewrap`"
        if not shutil.which(program):
            raise InputError(f"`runtime: {program}` needs {program} on PATH. Install it, {otherwise}.")
        try:
            missing = [key for name, key in _LIMITS.items() if name not in self._enforced]
        except RunError as error:
            raise InputError(
                f"{program} does not work here: {error.detail.rstrip('.')}. {_START[program]}, {otherwise}."
            ) from None
        if not missing:
            return []
        return [
            f"{program} cannot enforce {' or '.join(missing)} here, so commands run without that limit. "
            "A rootless engine needs cgroup v2, with the memory and pids controllers delegated to its user."
        ]

    @contextmanager
    def open(self, source: Source, limits: Limits) -> Iterator["ContainerFiles"]:
        settings = Settings(self._engine, self._network, limits, self._enforced)
        with closing(ContainerFiles(self._image(source, settings), settings)) as sandbox:
            yield sandbox

    @cached_property
    def _enforced(self) -> frozenset[str]:
        enforced = self._engine.enforced()
        self._engine.remove_abandoned()
        return enforced

    def _image(self, source: Source, settings: Settings) -> Image:
        with self._preparing.setdefault(source, threading.Lock()):
            if source not in self._images:
                try:
                    self._images[source] = prepare_image(source, settings)
                except RunError as error:
                    if error.kind == "sandbox":
                        raise
                    self._images[source] = error
        image = self._images[source]
        if isinstance(image, RunError):
            raise RunError(image.kind, image.detail)
        return image


class ContainerFiles:
    """One episode's files. Its container is made when it is first needed."""

    def __init__(self, image: Image, settings: Settings) -> None:
        self.first, self._image, self._settings = image.first, image, settings
        self._room = settings.limits.disk_mb * 2**20
        if image.copied:
            self._room += sum(status.st_size for _, status in walk(image.copied))
        self._container: Container | None = None
        self._since, self._used = "", 0
        self._saved: dict[tuple[str, bytes], tuple[str, ...]] = {}
        """The blocks of each file of the last snapshot, by its path and its entry in the listing."""
        self._changed: set[str] = set()
        self._originals: dict[str, tuple[str, ...]] = {}
        self._original_blocks: dict[str, bytes] = {}

    def close(self) -> None:
        if self._container:
            self._container.remove()
        self._container, self._saved = None, {}

    def execute(self, order: Order) -> Ended:
        container = self._container or self._begin()
        ended, self._used = container.execute(order, self._room, self._used)
        return ended

    def save(self, blocks: Blocks) -> tuple[str, Changes]:
        container = self._container or self._begin()
        now = container_files.listing(container, self._since)
        changed = container_files.differences(self._image.listing, now)
        linked = container_files.aliases(changed)
        self._read_files(container, {path: e for path, e in changed.items() if path not in linked}, blocks)
        self._changed = set(changed)
        changes: Changes = dict.fromkeys(changed)
        for path, entry in changed.items():
            if entry:
                changes[path] = linked.get(path) or node_of(entry, self._saved.get((path, entry), ()))
        indexes = container_git.portable_indexes(container, self._image.listing, changes, blocks)
        return self._image.name, changes | indexes

    def _read_files(self, container: Container, changed: dict[str, bytes | None], blocks: Blocks) -> None:
        """Brings `_saved` up to date. A file that is as in the last snapshot is not read again."""
        files = [(path, entry) for path, entry in changed.items() if entry and is_file(entry)]
        unread = [path for path, entry in files if (path, entry) not in self._saved]
        new = container_files.read(container, unread, blocks.put)
        known = self._saved | {(path, entry): new[path] for path, entry in files if path in new}
        self._saved = {file: known[file] for file in files}

    def restore(self, image: str, changes: Changes, blocks: Blocks) -> None:
        self._require(image)
        with self._new_container() as container:
            listing = self._image.listing
            self._since = container_files.write(container, listing, changes, blocks)
            container_git.settle_indexes(container, listing, changes)
            now = container_files.listing(container, self._since)
            path = container_files.first_mismatch(listing, now, changes)
            if path is not None:
                raise RunError("environment", f"{'/' + path!r} was not restored as the snapshot has it")
        self._changed = set(changes)

    def original(self, path: str, image: str, blocks: Blocks) -> Node | None:
        self._require(image)
        entry = self._image.listing.get(path)
        if not entry:
            return None
        if is_file(entry) and path not in self._originals:
            self._read_originals({path, *self._changed} - self._originals.keys())
        return node_of(entry, self._originals.get(path, ()))

    def read(self, names: Sequence[str], blocks: Blocks) -> Iterator[bytes]:
        for name in names:
            yield self._original_blocks.get(name) or blocks.get([name])[0]

    def _require(self, image: str) -> None:
        if image != self._image.name:
            raise RunError(
                "environment",
                f"the snapshot was taken on another build of {self._image.reference}. Copy that build here "
                f"with `{self._settings.engine.program} save` and `load`, "
                "or name a published image by its digest",
            )

    def _begin(self) -> Container:
        script, _, archive = copying(self._image.copied, self._image.first.folder).partition(b"\0")
        with self._new_container() as container:
            self._since = container_files.fill(container, os.fsdecode(script), io.BytesIO(archive))
        return container

    @contextmanager
    def _new_container(self) -> Iterator[Container]:
        """It becomes the episode's only if it was filled without an error."""
        self.close()
        container = Container(self._settings, self._image.id)
        try:
            yield container
            self._used = container.used()
        except BaseException:
            container.remove()
            raise
        self._container = container

    def _read_originals(self, paths: set[str]) -> None:
        """Many at once, since it takes a container. Their blocks serve only to show what a step changed."""
        listing, kept = self._image.listing, self._original_blocks
        room = _KEPT_ORIGINAL_BYTES - sum(map(len, kept.values()))

        def keep(name: str, block: bytes) -> None:
            nonlocal room
            if len(block) <= room:
                kept[name], room = block, room - len(block)

        container = Container(self._settings, self._image.id)
        try:
            files = sorted(path for path in paths if is_file(listing.get(path, b"")))
            self._originals |= container_files.read(container, files, keep)
        finally:
            container.remove()
