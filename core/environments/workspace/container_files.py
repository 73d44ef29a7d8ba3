"""Lists, reads and writes a container's files, with the image's own `find` and `tar`.

An engine's `diff` is not used: it prints a name with a line break as two names, and it can miss a change that
keeps a file's size and time.
"""

import io
import os
import re
import shlex
import tarfile
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import IO

from misstep.environments.workspace.container import Container
from misstep.environments.workspace.files import Blocks, Changes, Node, blocks_in, parents, store
from misstep.environments.workspace.git_index import Facts
from misstep.records.errors import RunError

Listing = dict[str, bytes]
"""By path, what `find` says of it. Equal entries mean equal files."""

# The engine makes these anew for each container.
_ENGINES_OWN = frozenset(
    {"proc", "sys", "dev", ".dockerenv", "run/.containerenv", "run/secrets"}
    | {f"etc/{name}" for name in ("hosts", "hostname", "resolv.conf", "mtab")}
)
_KINDS = {b"f": "file", b"d": "folder", b"l": "link", b"p": "pipe"}
_TYPES = {
    "file": tarfile.REGTYPE,
    "folder": tarfile.DIRTYPE,
    "link": tarfile.SYMTYPE,
    "pipe": tarfile.FIFOTYPE,
    "alias": tarfile.LNKTYPE,
}
# A node has no field for its owner and group, so they lie above its permission bits. Root's are zero.
_USER_SHIFT, _GROUP_SHIFT = 12, 44
_FETCHED_AT_ONCE = 64
_UNPACK = "tar -xpf - -C / --numeric-owner --same-owner"


def fill(container: Container, script: str, stdin: IO[bytes] | None = None) -> str:
    """Runs a new container's first script. Returns a time before the ctime of all that is written to it."""
    # The clock of files is coarser than that of `date`.
    with container.output(f"date +%s.%N; sleep 0.02; exec >&2; {script}", stdin) as output:
        now = output.read().decode(errors="replace").strip()
        if not re.fullmatch(r"\d+\.\d+", now):
            raise RunError("sandbox", f"`date` in the container printed {now[:50]!r}")
    return now


def listing(container: Container, since: str) -> Listing:
    """A file that was written after `since` also has its inode, and its ctime, which no command can set."""
    skipped = " -o ".join(f"-path /{path}" for path in sorted(_ENGINES_OWN))
    script = (
        rf"find / -mindepth 1 \( {skipped} \) -prune"
        r" -o -type f -printf '%P\0f %m %U %G %T@ %s'"
        rf" \( -newerct @{since} -printf ' %C@ %D:%i\0' -o -printf '\0' \)"
        r" -o -type l -printf '%P\0l 0 %U %G %T@ %l\0'"
        # The engine writes to these folders when a container starts, so their times say nothing.
        r" -o -type d \( -path /etc -o -path /run \) -printf '%P\0d %m %U %G 0 \0'"
        r" -o \( -type d -o -type p \) -printf '%P\0%y %m %U %G %T@ \0'"
    )
    return _listed(container, script)


def facts_in(container: Container, folders: Iterable[str]) -> dict[str, Facts]:
    """What git would note of each file in these folders."""
    starts = shlex.join(f"/{folder}" for folder in folders)
    listed = _listed(container, rf"find {starts} -xdev ! -type d -printf '%p\0%C@ %T@ %D %i\0'")
    found = {}
    for path, entry in listed.items():
        ctime, mtime, device, inode = entry.split()
        found[path.lstrip("/")] = Facts.of(_nanoseconds(ctime), _nanoseconds(mtime), int(device), int(inode))
    return found


def _nanoseconds(time: bytes) -> int:
    """The fraction counts forward even if the seconds are negative."""
    seconds, _, fraction = time.partition(b".")
    return int(seconds) * 10**9 + int(fraction[:9].ljust(9, b"0"))


def _listed(container: Container, script: str) -> Listing:
    with container.output(f"{script}; printf end") as output:
        *fields, last = output.read().split(b"\0")
    if last != b"end" or len(fields) % 2:
        raise RunError("sandbox", "the list of the container's files was cut short")
    return dict(zip(map(os.fsdecode, fields[::2]), fields[1::2], strict=True))


def is_file(entry: bytes) -> bool:
    return entry.startswith(b"f")


def node_of(entry: bytes, names: tuple[str, ...] = ()) -> Node:
    """`names` has a file's blocks."""
    letter, mode, user, group, changed, rest = entry.split(b" ", 5)
    kind, bits = _KINDS[letter], int(mode, 8) | int(user) << _USER_SHIFT | int(group) << _GROUP_SHIFT
    if kind == "file":
        return kind, bits, _nanoseconds(changed), names
    if kind == "link":
        return kind, bits, _nanoseconds(changed), os.fsdecode(rest)
    return kind, bits, _nanoseconds(changed), None


def aliases(changed: Mapping[str, bytes | None]) -> dict[str, Node]:
    """Where a written file has several names, each name but the first is an alias."""
    first: dict[bytes, str] = {}
    written = [(path, e) for path, e in sorted(changed.items()) if e and is_file(e) and b":" in e]
    return {path: ("alias", 0, 0, first[e]) for path, e in written if first.setdefault(e, path) != path}


def differences(image: Listing, now: Listing) -> dict[str, bytes | None]:
    changed: dict[str, bytes | None] = {path: e for path, e in now.items() if image.get(path) != e}
    return dict(sorted((changed | dict.fromkeys(image.keys() - now.keys())).items()))


def read(
    container: Container, paths: Collection[str], put: Callable[[str, bytes], None]
) -> dict[str, tuple[str, ...]]:
    """The blocks of these files."""
    found: dict[str, tuple[str, ...]] = {}
    if not paths:
        return found
    script = f"{_printed(paths)} | tar -cf - -C / --format=gnu --hard-dereference --null --no-unquote -T -"
    try:
        with container.output(script) as output, tarfile.open(fileobj=output, mode="r:") as archive:
            for member in archive:
                if member.isreg() and (file := archive.extractfile(member)):
                    found[member.name.removeprefix("./")] = store(file.read, put)
    except tarfile.TarError as error:
        raise RunError("sandbox", f"the container's files came damaged: {error}") from None
    if found.keys() != set(paths):
        raise RunError("sandbox", "the container gave other files than those asked for")
    return found


def write(container: Container, image: Listing, changes: Changes, blocks: Blocks) -> str:
    """Fills a new container with changes, which may come from someone else's release."""
    new = {path: node for path, node in sorted(changes.items()) if node}
    _check_paths(image, changes)
    _check_aliases(new)
    replaced = [path for path in new if path in image and node_of(image[path])[0] != new[path][0]]
    gone = [path for path in changes.keys() - new.keys() if _in_a_folder(path, image, changes)]
    # Deletions come last: tar may need a library that the snapshot has in a newer version.
    script = f"{_removal(replaced)}; {_UNPACK}; {_removal(gone)}; {_folder_times(image, changes)}"
    with _packed(new, blocks) as packed:
        return fill(container, script, packed)


def _check_paths(image: Listing, changes: Changes) -> None:
    for path, node in changes.items():
        proper = "\0" not in path and not {"", ".", ".."} & set(path.split("/"))
        homeless = node and not _in_a_folder(path, image, changes)
        if not proper or homeless or _ENGINES_OWN & {path, *parents(path)}:
            raise ValueError(f"the snapshot holds the path {path!r}, which is in none of its folders")


def _check_aliases(new: Mapping[str, Node]) -> None:
    for path, (kind, _, _, target) in new.items():
        if kind == "alias" and not (target in new and target < path and new[target][0] == "file"):
            raise ValueError(f"the snapshot has {path!r} as a hard link to none of its files")


def _node_at(path: str, image: Listing, changes: Mapping[str, Node | None]) -> Node | None:
    if path in changes:
        return changes[path]
    if path in image:
        return node_of(image[path])
    return None


def _in_a_folder(path: str, image: Listing, changes: Changes) -> bool:
    above = (_node_at(each, image, changes) for each in parents(path))
    return all(node and node[0] == "folder" for node in above)


def overwrite(container: Container, nodes: Mapping[str, Node], blocks: Blocks) -> None:
    """Files that are there already. They are written in place, so their folders keep their times."""
    with _packed(nodes, blocks) as packed, container.output(f"{_UNPACK} --overwrite", packed):
        pass


def first_mismatch(image: Listing, now: Listing, changes: Changes) -> str | None:
    """A path that is not as `changes` has it. Contents and times are not compared."""

    def facts(node: Node | None) -> object:
        return node and (node[0], node[1], node[0] != "file" and node[3])

    changed = differences(image, now)
    linked = aliases(changed)
    for path in sorted(changed.keys() | changes.keys()):
        if facts(_node_at(path, image, changes)) != facts(_node_at(path, now, linked)):
            return path
    return None


@contextmanager
def _packed(nodes: Mapping[str, Node], blocks: Blocks) -> Iterator[IO[bytes]]:
    """A tar file of the nodes."""
    names = blocks_in(nodes)
    batches = (names[at : at + _FETCHED_AT_ONCE] for at in range(0, len(names), _FETCHED_AT_ONCE))
    fetched = (block for batch in batches for block in blocks.get(batch))
    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
            for path, node in nodes.items():
                member, content = _member(path, node), b""
                if node[0] == "file":
                    content = b"".join([next(fetched) for _ in node[3]])
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        packed.seek(0)
        yield packed


def _member(path: str, node: Node) -> tarfile.TarInfo:
    kind, bits, changed, data = node
    member = tarfile.TarInfo(f"./{path}")
    member.type, member.mode, member.mtime = _TYPES[kind], bits & 0o7777, int(time.time())
    member.uid, member.gid = bits >> _USER_SHIFT & 0xFFFFFFFF, bits >> _GROUP_SHIFT
    if kind == "link":
        member.linkname = data
    elif kind == "alias":
        member.linkname = f"./{data}"
    # For what is no file, a time of 0 means that none was recorded.
    if changed or kind == "file":
        member.pax_headers = {"mtime": _seconds(changed)}
    return member


def _seconds(nanoseconds: int) -> str:
    return f"{Decimal(int(nanoseconds)).scaleb(-9):f}"


def _folder_times(image: Listing, changes: Changes) -> str:
    """A script that puts back the folders' times which `tar` does not set, or which `rm` changes after it."""
    touched = {path.rpartition("/")[0] for path in changes} - changes.keys()
    touched |= {path.rpartition("/")[0] for path, node in changes.items() if not node}
    commands = [":"]
    for folder in sorted(touched):
        node = _node_at(folder, image, changes)
        if node and node[0] == "folder" and node[2]:
            commands.append(shlex.join(["touch", "-chd", f"@{_seconds(node[2])}", f"/{folder}"]))
    return "; ".join(commands)


def _printed(paths: Iterable[str]) -> str:
    return rf"printf './%s\0' {shlex.join(paths)}"


def _removal(paths: Collection[str]) -> str:
    return f"{_printed(paths)} | xargs -0 rm -rf --" if paths else ":"
