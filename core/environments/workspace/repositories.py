"""Finds the git repositories among a workspace's files, and rewrites their indexes. It never runs git."""

import io
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from misstep.environments.workspace import files
from misstep.environments.workspace.files import Node, Tree
from misstep.environments.workspace.git_index import Change, Facts, rewritten

Content = Callable[[str], bytes]
"""Gives a file's bytes by its path."""


def git_entries(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if path.endswith("/.git") or path == ".git"]


def indexes_in(tree: Mapping[str, Node | None], content: Content) -> dict[str, str]:
    """By each index's path, the folder of its files, with a slash at its end.

    The `.git` of a submodule or of a linked work tree is a file that names the folder with the index.
    """
    found = {}
    for path in sorted(git_entries(tree)):
        node, folder = tree[path], path.removesuffix(".git")
        if node is None:
            continue
        target = ".git"
        if node[0] == "link":
            target = node[3]
        elif node[0] == "file" and len(node[3]) <= 1:
            target = os.fsdecode(content(path)).removeprefix("gitdir: ").rstrip("\r\n")
        index = posixpath.normpath(posixpath.join("/", folder, target, "index")).lstrip("/")
        held = tree.get(index)
        if held and held[0] == "file":
            found[index] = folder
    return found


def changed_indexes(
    indexes: Mapping[str, str], content: Content, change: Change
) -> Iterator[tuple[str, bytes]]:
    """The indexes that the change alters, with their new contents."""
    for path, folder in indexes.items():
        old = content(path)
        new = rewritten(old, folder, change)
        if new != old:
            yield path, new


def with_content(node: Node, data: bytes, put: Callable[[str, bytes], None]) -> Node:
    return node[0], node[1], node[2], files.store(io.BytesIO(data).read, put)


class LocalFiles:
    """The files of `tree`, each in the first of `folders` that has it. No process may change them meanwhile.

    Only paths that `tree` has are touched, so no link is followed out of the folders.
    """

    def __init__(self, tree: Tree, *folders: Path) -> None:
        self._tree, self._folders = tree, folders
        self.indexes = indexes_in(tree, self.content)

    def content(self, path: str) -> bytes:
        """Empty if its permissions keep it from being read."""
        with suppress(PermissionError):
            found = self._find(path)
            if found:
                return Path(found[0]).read_bytes()
        return b""

    def facts(self, path: str) -> Facts | None:
        found = self._find(path)
        return Facts.of_status(found[1]) if found else None

    def changed(self, change: Change) -> list[tuple[str, bytes]]:
        return list(changed_indexes(self.indexes, self.content, change))

    def rewrite(self, change: Change) -> None:
        """The indexes in the first folder. Each keeps its time, by which git knows which files to read."""
        for path, data in self.changed(change):
            with suppress(FileNotFoundError):
                file = self._folders[0] / path
                status = file.lstat()
                file.chmod(0o600)
                file.write_bytes(data)
                file.chmod(status.st_mode)
                os.utime(file, ns=(status.st_mtime_ns, status.st_mtime_ns))

    def _find(self, path: str) -> tuple[str, os.stat_result] | None:
        if path not in self._tree:
            return None
        # A locked folder ends the search, since a lower layer may have a link in its place.
        with suppress(PermissionError):
            for folder in self._folders:
                with suppress(FileNotFoundError):
                    return f"{folder}/{path}", os.lstat(f"{folder}/{path}")
        return None
