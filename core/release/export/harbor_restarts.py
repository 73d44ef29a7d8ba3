"""A workspace's mistake as a Harbor task folder, with the files as they stood before it."""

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
from misstep.records.marks import Marks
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
    "file": tarfile.REGTYPE,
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
    """`problems` says, by id, why a workspace's mistake got no folder."""

    def __init__(self, release: Release, recipe: Path | None) -> None:
        self.problems: dict[str, str] = {}
        self._blobs = StoredBlobs.of(release)
        marks = marks_beside(release.path)
        self._scrub = Scrubber(known_secrets(), marks)
        self._folders: dict[str, dict[str, Path]] = {}
        path = recipe or recipe_beside(release)
        for name, domain in release.manifest.recipe.get("domains", {}).items():
            if name in release.manifest.domains and (domain.get("tasks") or {}).get("harbor"):
                self._find_tasks(name, path, marks)

    def _find_tasks(self, domain: str, path: Path | None, marks: Marks) -> None:
        if path:
            recipe = load_recipe(path)
            own = recipe.domains.get(domain)
            if own and own.tasks and own.tasks.harbor:
                self._scrub = recipe.with_marks(marks).scrubber()
                self._folders[domain] = task_folders(path.parent / Path(own.tasks.harbor).expanduser())
                return
        raise InputError(f"The domain {domain} needs its Harbor task folders. Pass its recipe: --recipe.")

    def write(self, mistake: Row, stored: Row, tape: Tape, step: int, out: Path) -> bool:
        folders = self._folders.get(mistake["domain"])
        if folders is None:
            return False
        try:
            task = HarborTask.at(folders[mistake["task_id"]]) if mistake["task_id"] in folders else None
            if task is None or task.version() != orjson.loads(stored["context"]).get(CONTEXT_KEY):
                raise _Missing("its task's folder is gone, or has changed since the release was built")
            shutil.copytree(task.folder, out, symlinks=True)
            self._write_state(task, tape, step, out)
        except _Missing as missing:
            scratch.remove(out)
            self.problems[mistake["id"]] = str(missing)
        return mistake["id"] not in self.problems

    def _write_state(self, task: HarborTask, tape: Tape, step: int, out: Path) -> None:
        # A program that runs its own tools has the snapshot on its request.
        name = tape[step].snapshot or state_at(Fork(tape, step, None))
        image, changes, folder, variables = self._snapshot(name)
        first_folder, first_variables = self._snapshot(tape[0].opening_snapshot)[2:]
        environment = _real_folder(out / "environment", task.source.folder)
        self._write_files(task, image, changes, environment / FOLDER)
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
        instruction = (task.folder / "instruction.md").read_text("utf-8-sig").rstrip() + _history(tape[:step])
        if folder != first_folder:
            instruction += f"\n\nThe shell was last in {folder}."
        _replace(out / "instruction.md", f"{instruction}{_unset(exported)}\n")

    def _write_files(self, task: HarborTask, image: str, changes: files.Changes, folder: Path) -> None:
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
        removed = [path for path, node in changes.items() if not _stays_a_folder(built.get(path), node)]
        _check_paths([*nodes, *removed])
        folder.mkdir()
        (folder / "removed").write_bytes(b"".join(os.fsencode(f"/{path}\0") for path in removed))
        self._write_archive(folder / "files.tar", nodes, own)

    def _write_archive(self, path: Path, nodes: files.Tree, own: Mapping[str, bytes]) -> None:
        with tarfile.open(path, "w") as archive:
            for name in sorted(nodes, key=lambda name: (nodes[name][0] == "alias", name)):
                kind, mode, changed, data = nodes[name]
                info, content = tarfile.TarInfo(name), b""
                if kind == "file":
                    content = self._public_file(name, data, own)
                elif kind in ("link", "alias"):
                    info.linkname = data
                if kind in _TYPES:
                    info.type, info.mode, info.size = _TYPES[kind], mode, len(content)
                    info.mtime = changed // 10**9
                    archive.addfile(info, io.BytesIO(content))

    def _public_file(self, name: str, blocks: Sequence[str], own: Mapping[str, bytes]) -> bytes:
        content = self._read(blocks, own)
        if content is None or holds_private(content, self._scrub):
            raise _Missing(f"the file /{name} is not in the release, or holds a key or a home folder")
        return content

    def _snapshot(self, name: str | None) -> tuple[str, files.Changes, str, dict[str, str]]:
        parts = self._read([name], {}) if name else None
        data = parts and self._read(orjson.loads(parts), {})
        if not data:
            raise _Missing("its snapshot is not in the release")
        image, changes, folder, variables = plain_value(data)
        return image, changes, folder, variables

    def _read(self, names: Sequence[str], own: Mapping[str, bytes]) -> bytes | None:
        wanted = [name for name in dict.fromkeys(names) if name not in own]
        blocks = opened_blocks(wanted, list(self._blobs(wanted).values()))
        if blocks is None:
            return None
        found = {name: own[name] for name in names if name in own} | dict(zip(wanted, blocks, strict=True))
        return b"".join(found[name] for name in names)


def _stays_a_folder(before: files.Node | None, after: files.Node | None) -> bool:
    return after is not None and after[0] == "folder" and (before is None or before[0] == "folder")


def _check_paths(paths: Sequence[str]) -> None:
    if any(part in ("", ".", "..") for path in paths for part in path.split("/")):
        raise _Missing("its snapshot holds a path outside the workspace")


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
        if re.fullmatch(r"[\w./ -]+", folder):
            start += f"\nWORKDIR {folder}"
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
        text = entry.action.content
        if entry.by_model:
            text = unescaped(text, tools)
        if len(text) > _SHOWN:
            note = f"[... {len(text) - _SHOWN:,} characters left out ...]"
            text = f"{text[: _SHOWN // 2]}\n{note}\n{text[-_SHOWN // 2 :]}"
        # Indented, so that it stays text in Markdown.
        lines.append("".join(f"    {line}\n" for line in f"{entry.agent}: {text}".splitlines()))
    return (
        "\n\n## Work so far\n\nThese steps have been taken, and the files are as they left them.\n\n"
        + "\n".join(lines).rstrip()
    )
