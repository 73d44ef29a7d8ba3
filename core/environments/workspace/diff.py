"""What a step did to the files, as a unified diff."""

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence

from misstep.environments.workspace.files import Node

MAX_CHARACTERS = 20_000
MAX_FILES = 50
# Comparing lines takes quadratic time at worst.
_MAX_LINES = 5000

Read = Callable[[Sequence[str]], Iterator[bytes]]


def unified(changed: Mapping[str, tuple[Node | None, Node | None]], read: Read) -> str:
    """`changed` has each path's node before and after. Folders, times and Git's own files are left out."""
    shown = [(path, old, new) for path, (old, new) in sorted(changed.items()) if _is_shown(path, old, new)]
    text = ""
    for number, (path, old, new) in enumerate(shown):
        if number == MAX_FILES or len(text) > MAX_CHARACTERS:
            text += f"[{len(shown) - number:,} more files changed]\n"
            break
        one = _of_file("/" + path.replace("\n", "\\n"), old, new, read)
        if len(one) > MAX_CHARACTERS:
            one = f"{one[:MAX_CHARACTERS]}\n[the rest of this diff is left out]\n"
        text += one
    return text.encode(errors="replace").decode()


def _is_shown(path: str, old: Node | None, new: Node | None) -> bool:
    if _facts(old) == _facts(new) or "/.git/" in f"/{path}":
        return False
    return any(node and node[0] != "folder" for node in (old, new))


def _facts(node: Node | None) -> object:
    return node and (node[0], node[1], node[3])


def _of_file(path: str, old: Node | None, new: Node | None, read: Read) -> str:
    lines = [f"--- {path if old else '/dev/null'}", f"+++ {path if new else '/dev/null'}"]
    if old and new and old[0] == new[0] and old[1] != new[1]:
        lines.append(f"[permissions {old[1]:o} became {new[1]:o}]")
    if not (old and new and (old[0], old[3]) == (new[0], new[3])):
        before, after = _lines(old, read), _lines(new, read)
        if before is None or after is None:
            lines.append("[binary or large file]")
        else:
            lines += list(difflib.unified_diff(before, after, lineterm=""))[2:]
    return "\n".join(lines) + "\n"


def _lines(node: Node | None, read: Read) -> list[str] | None:
    """None for a binary or large file."""
    match node:
        case None | ("folder", *_):
            return []
        case ("link", _, _, target):
            return [f"[link to {target}]"]
        case ("alias", _, _, target):
            return [f"[hard link to /{target}]"]
        case ("file", _, _, blocks):
            return _lines_of_file(blocks, read)
    return [f"[{node[0]}]"]


def _lines_of_file(blocks: Sequence[str], read: Read) -> list[str] | None:
    if len(blocks) > 1:
        return None
    try:
        data = b"".join(read(blocks))
    except LookupError:
        return None
    if b"\0" in data or data.count(b"\n") > _MAX_LINES:
        return None
    *lines, last = data.decode(errors="replace").split("\n")
    if last:
        lines.append(f"{last}\n\\ No newline at end of file")
    return lines
