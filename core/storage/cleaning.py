"""Finds, and removes, what an output folder holds and today's recipe does not need."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from misstep.labelling.project import Partition
from misstep.labelling.stages import STAGES
from misstep.records.errors import InputError
from misstep.storage.files import SPARE, explained_writes
from misstep.storage.journal import Journal
from misstep.storage.partitions import Store


@dataclass(frozen=True, slots=True)
class Cleaned:
    folders: list[str]
    folder_bytes: int
    """Of the files that no other release links to."""
    entries: dict[str, int]
    """By table of the journal."""
    journal_bytes: int


def clean(store: Store, out: Path, released: Mapping[str, int], keep: int, dry_run: bool) -> Cleaned:
    """`released` counts the latest release's tasks by domain, and `keep` counts that release.

    Needs the lock, unless it is a dry run.
    """
    project = store.project
    _check_recipe(store, released)
    folders = [*_old_releases(out, keep), *_unused_partitions(store, out)]
    freed, entries, journal_bytes = _bytes_only_in(folders), dict[str, int](), 0
    if not dry_run:
        # These go first, since even opening the journal takes room.
        with explained_writes(out):
            (out / SPARE).unlink(missing_ok=True)
            for folder in folders:
                shutil.rmtree(folder)
    if store.journal.exists():
        owners = {project.blob_owner(domain) for domain in project.recipe.domains}
        with closing(Journal(store.journal, read_only=dry_run)) as journal:
            entries, journal_bytes = journal.keep_only(_scopes(store), owners, dry_run)
    return Cleaned([str(folder.relative_to(out)) for folder in folders], freed, entries, journal_bytes)


def _check_recipe(store: Store, released: Mapping[str, int]) -> None:
    """A recipe that lacks some of the latest release may be the wrong one, and would cost paid calls."""
    remedy = "Name the recipe that built it, or run `misstep build` first."
    if gone := sorted(released.keys() - store.project.recipe.domains.keys()):
        raise InputError(f"The latest release has the domain {gone[0]}, and this recipe does not. {remedy}")
    if stale := store.out_of_date():
        raise InputError(f"{stale[0]} is stale, so what it needs is not known. Run `misstep build` first.")
    for domain, count in released.items():
        source = store.project.tasks[domain]
        if not source.endless and len(source.tasks) < count:
            raise InputError(
                f"The latest release has {count:,} tasks of {domain}, "
                f"and this recipe has {len(source.tasks):,}. {remedy}"
            )


def _old_releases(out: Path, keep: int) -> list[Path]:
    """Only folders that a build wrote. `latest` may have been pointed at any of them."""
    latest = (out / "latest").resolve()
    others = [path for path in _folders(out, "releases/v[0-9]*-*") if path.resolve() != latest]
    others.sort(key=lambda path: (len(path.name), path.name), reverse=True)
    return [*sorted(others[keep - 1 :]), *_folders(out, "releases/.draft"), *_folders(out, "rejected")]


def _unused_partitions(store: Store, out: Path) -> Iterator[Path]:
    for domain in _folders(out, "partitions/*"):
        if domain.name not in store.project.recipe.domains:
            yield domain
            continue
        begun = store.begun(domain.name)
        for partition in store.stored(domain.name):
            folder = domain / partition.batch_key
            yield from _folders(folder, "*/rejected") if partition in begun else [folder]


def _scopes(store: Store) -> Iterator[tuple[str, str]]:
    """Each scope of today's tasks, with its domain's code. Tasks that no build has reached count too."""
    project = store.project
    for domain, source in project.tasks.items():
        batches = project.batches(domain)
        if source.endless:
            batches = max((each.batch for each in store.begun(domain)), default=0) + 2
        for batch in range(batches):
            for task in project.tasks_of(Partition(domain, batch)):
                for scope in (project.scope(domain, stage, task) for stage in STAGES):
                    yield scope.name, scope.code


def _folders(under: Path, pattern: str) -> list[Path]:
    return sorted(path for path in under.glob(pattern) if path.is_dir() and not path.is_symlink())


def _bytes_only_in(folders: list[Path]) -> int:
    links: dict[int, int] = {}
    total = 0
    for status in (path.lstat() for folder in folders for path in folder.rglob("*") if path.is_file()):
        links[status.st_ino] = links.get(status.st_ino, 0) + 1
        total += status.st_size * (links[status.st_ino] == status.st_nlink)
    return total
