"""Leaves out of a Dockerfile's folder what its `.dockerignore` names, which may be a task's answers."""

import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from misstep.environments.workspace import files
from misstep.records.errors import RunError
from misstep.sandbox import scratch

_PIECE = re.compile(r"\*\*/|\*\*|\[[^]]+]|\\.|.")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@contextmanager
def build_context(folder: Path) -> Iterator[Path]:
    """A folder with the files that `COPY` may take."""
    candidates = (folder / "Dockerfile.dockerignore", folder / ".dockerignore")
    lists = [file for file in candidates if file.is_file()]
    if not lists:
        yield folder
        return
    rules = list(_rules(lists[0]))
    kept: set[Path] = set()
    for path, _ in files.walk(folder):
        if _is_kept(path, rules):
            kept.update(folder / each for each in (path, *files.parents(path)))

    def left_out(inside: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(inside, name) not in kept]

    copy = scratch.new_path()
    try:
        yield shutil.copytree(folder, copy, symlinks=True, ignore=left_out)
    finally:
        scratch.remove(copy)


def _rules(file: Path) -> Iterator[tuple[re.Pattern[str], bool]]:
    """Each pattern, which also matches all that lies below a folder, and whether it keeps what it matches."""
    for line in file.read_text("utf-8-sig", "replace").splitlines():
        if line.startswith("#") or not line.strip():
            continue
        pattern = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
        try:
            expression = re.compile(
                "".join(map(_expression, _PIECE.findall(pattern))) + "(?:/.*)?", re.DOTALL
            )
        except re.error:
            raise RunError("environment", f"{file.name} has a pattern that is not valid: {line}") from None
        yield expression, line.strip().startswith("!")


def _expression(piece: str) -> str:
    if piece in _WILDCARDS:
        return _WILDCARDS[piece]
    if piece.startswith("[") and piece.endswith("]"):
        return piece
    return re.escape(piece[-1])


def _is_kept(path: str, rules: list[tuple[re.Pattern[str], bool]]) -> bool:
    """The last rule that matches decides."""
    return next((keeps for pattern, keeps in reversed(rules) if pattern.fullmatch(path)), True)
