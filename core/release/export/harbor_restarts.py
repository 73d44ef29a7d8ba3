"""A workspace's failure as a Harbor task folder, with the files as they stood before the decisive step."""

import io
import os
import re
import shlex
import shutil
import tarfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import orjson

from misstep.environments.workspace import files
from misstep.environments.workspace.harbor import CONTEXT_KEY, HarborTask, task_folders
from misstep.environments.workspace.images import skeleton, tree_of
from misstep.episodes.blocks import opened_blocks
from misstep.episodes.prefix import Fork
from misstep.episodes.snapshots import plain_value, state_at
from misstep.labelling.judges.readable import tools_called, unescaped
from misstep.recipe.load import load_recipe
from misstep.records.errors import InputError
from misstep.records.scrub import Scrubber, known_secrets
from misstep.records.tape import Tape
from misstep.release.compressed import holds_private
from misstep.release.export.notes import Row
from misstep.release.release import Release
from misstep.release.rerun import recipe_beside
from misstep.release.snapshots import StoredBlobs
from misstep.sandbox import scratch
from misstep.storage.secret_file import marks_beside

FOLDER = ".misstep-restart"
_IMAGE = "debian:12"
_SHOWN = 4000
_TYPES = {
    "folder": tarfile.DIRTYPE,
    "link": tarfile.SYMTYPE,
    "alias": tarfile.LNKTYPE,
    "pipe": tarfile.FIFOTYPE,
}
# The task's own Dockerfile may copy its whole folder, and the archive with it.
_RESTORE = f"""
COPY {FOLDER}/ /{FOLDER}/
RUN xargs -0 -r rm -rf -- < /{FOLDER}/removed && tar -xpf /{FOLDER}/files.tar --no-same-owner -C / \\
    && (find / -xdev -name {FOLDER} -prune -exec rm -rf -- {{}} + 2>/dev/null; true)
"""


class _Missing(Exception):
    pass


class HarborRestarts:
    """`problems` says, by run, why a workspace's failure got no folder."""

    def __init__(self, release: Release, recipe: Path | None) -> None:
        self.problems: dict[str, str] = {}
        self._blobs = StoredBlobs.of(release)
        marks = marks_beside(release.path)
        self._scrub = Scrubber(known_secrets(), marks)
        self._folders: dict[str, dict[str, Path]] = {}
        stored = release.manifest.recipe.get("domains", {})
        for name in (
            name
            for name in release.manifest.domains
            if (stored.get(name, {}).get("tasks") or {}).get("harbor")
        ):
            path = recipe or recipe_beside(release)
            own = load_recipe(path) if path else None
            tasks = own.domains[name].tasks if own and name in own.domains else None
            if not (path and own and tasks and tasks.harbor):
                raise InputError(
                    f"The domain {name} needs its Harbor task folders. Pass its recipe: --recipe."
                )
            self._scrub = own.with_marks(marks).scrubber()
            self._folders[name] = task_folders(path.parent / Path(tasks.harbor).expanduser())

    def write(self, failure: Row, stored: Row, tape: Tape, step: int, out: Path) -> bool:
        if (folders := self._folders.get(failure["domain"])) is None:
            return False
        try:
            task = HarborTask.at(folders[failure["task_id"]]) if failure["task_id"] in folders else None
            if task is None or task.version() != orjson.loads(stored["context"]).get(CONTEXT_KEY):
                raise _Missing("its task's folder is gone, or has changed since the release was built")
            shutil.copytree(task.folder, out, symlinks=True)
            self._write_state(task, tape, step, out)
        except _Missing as missing:
            scratch.remove(out)
            self.problems[failure["id"]] = str(missing)
        return failure["id"] not in self.problems

    def _write_state(self, task: HarborTask, tape: Tape, step: int, out: Path) -> None:
        # A program that runs its own tools has the snapshot on its request.
        name = tape[step].snapshot or state_at(Fork(tape, step, None))
        image, changes, folder, variables = self._snapshot(name)
        first_folder, first_variables = self._snapshot(tape[0].opening_snapshot)[2:]
        # An image of a container engine has no listing. What a RUN made is then made again.
        listing = self._read([image], {})
        built = tree_of(listing) if listing else {}
        own: dict[str, bytes] = {}
        if task.source.folder:
            files.Reader(task.source.folder).read(own.__setitem__)
        bare = skeleton()
        nodes = {
            path: node for path, node in built.items() if path not in bare and not path.startswith("etc/")
        }
        nodes = files.changed_tree(nodes, changes)
        removed = [
            p for p, node in changes.items() if not (node and node[0] == "folder" == built.get(p, node)[0])
        ]
        if any(part in ("", ".", "..") for path in (*nodes, *removed) for part in path.split("/")):
            raise _Missing("its snapshot holds a path outside the workspace")
        environment = _real_folder(out / "environment", task.source.folder)
        (environment / FOLDER).mkdir()
        (environment / FOLDER / "removed").write_bytes(
            b"".join(os.fsencode(f"/{path}\0") for path in removed)
        )
        self._write_archive(environment / FOLDER / "files.tar", nodes, own)
        exported = {
            key: value
            for key, value in sorted(variables.items())
            if first_variables.get(key) != value and key.isidentifier() and key not in ("PWD", "OLDPWD")
        }
        if self._scrub.finds_private(os.fsencode("\n".join(map("=".join, exported.items())))):
            raise _Missing("a variable of its shell holds a key or a home folder")
        _replace(environment / "Dockerfile", _dockerfile(task, first_folder, exported))
        if task.settings.environment.docker_image:
            # Harbor would pull that image, and not build the Dockerfile.
            settings = (task.folder / "task.toml").read_text("utf-8-sig")
            _replace(out / "task.toml", re.sub(r"(?m)^\s*docker_image\s*=.*$", "", settings))
        moved = f"\n\nThe shell was last in {folder}." if folder != first_folder else ""
        instruction = (task.folder / "instruction.md").read_text("utf-8-sig").rstrip()
        _replace(out / "instruction.md", f"{instruction}{_history(tape[:step])}{moved}{_unset(exported)}\n")

    def _write_archive(self, path: Path, nodes: files.Tree, own: Mapping[str, bytes]) -> None:
        with tarfile.open(path, "w") as archive:
            for name in sorted(nodes, key=lambda name: (nodes[name][0] == "alias", name)):
                kind, mode, changed, data = nodes[name]
                info, content = tarfile.TarInfo(name), self._read(data, own) if kind == "file" else b""
                if content is None or holds_private(content, self._scrub):
                    raise _Missing(f"the file /{name} is not in the release, or holds a key or a home folder")
                info.type, info.mode, info.size = _TYPES.get(kind, tarfile.REGTYPE), mode, len(content)
                info.mtime, info.linkname = changed // 10**9, data if kind in ("link", "alias") else ""
                if kind == "file" or kind in _TYPES:
                    archive.addfile(info, io.BytesIO(content))

    def _snapshot(self, name: str | None) -> tuple[str, files.Changes, str, dict[str, str]]:
        parts = self._read([name], {}) if name else None
        if not (data := parts and self._read(orjson.loads(parts), {})):
            raise _Missing("its snapshot is not in the release")
        image, changes, folder, variables = plain_value(data)
        return image, changes, folder, variables

    def _read(self, names: Sequence[str], own: Mapping[str, bytes]) -> bytes | None:
        wanted = [name for name in dict.fromkeys(names) if name not in own]
        if (blocks := opened_blocks(wanted, list(self._blobs(wanted).values()))) is None:
            return None
        fetched = dict(zip(wanted, blocks, strict=True))
        return b"".join(own[name] if name in own else fetched[name] for name in names)


def _real_folder(path: Path, source: Path | None) -> Path:
    """Nothing may be written through a link, into the user's own task."""
    if path.is_symlink():
        path.unlink()
        if source:
            shutil.copytree(source, path, symlinks=True)
    path.mkdir(exist_ok=True)
    return path


def _replace(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.write_text(text, "utf-8", "replace")


def _dockerfile(task: HarborTask, folder: str, exported: Mapping[str, str]) -> str:
    source = task.source
    if source.folder and (source.folder / "Dockerfile").is_file():
        start = (source.folder / "Dockerfile").read_text("utf-8-sig").rstrip()
    else:
        start = f"FROM {task.settings.environment.docker_image or _IMAGE}"
        start += f"\nWORKDIR {folder}" if re.fullmatch(r"[\w./ -]+", folder) else ""
    lines = [f"ENV {name}={shlex.quote(value)}\n" for name, value in exported.items() if value.isprintable()]
    return f"{start}\n{_RESTORE}{''.join(lines)}"


def _unset(exported: Mapping[str, str]) -> str:
    """A Dockerfile cannot hold a value of several lines, or one that is not UTF-8. So the agent is told."""
    lines = []
    for name, value in exported.items():
        if not value.isprintable():
            escaped = os.fsencode(value).decode("latin-1").encode("unicode_escape").decode()
            quoted = escaped.replace("'", r"\'")
            lines.append(f"\n    export {name}=$'{quoted}'")
    if not lines:
        return ""
    return "\n\nThe shell had these variables too. Set them again:\n" + "".join(lines)


def _history(done: Tape) -> str:
    if not done:
        return ""
    tools: Collection[str] = tools_called((entry.agent, None) for entry in done)
    lines = []
    for entry in done:
        text = unescaped(entry.action.content, tools) if entry.by_model else entry.action.content
        if len(text) > _SHOWN:
            note = f"[... {len(text) - _SHOWN:,} characters left out ...]"
            text = f"{text[: _SHOWN // 2]}\n{note}\n{text[-_SHOWN // 2 :]}"
        # Indented, so that it stays text in Markdown.
        lines.append("".join(f"    {line}\n" for line in f"{entry.agent}: {text}".splitlines()))
    return (
        "\n\n## Work so far\n\nThese steps have been taken, and the files are as they left them.\n\n"
        + "\n".join(lines).rstrip()
    )
