"""Removes work from an output folder: what today's recipe does not need, and what `--redo` names."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from misstep.labelling.stages import STAGES
from misstep.records.errors import InputError
from misstep.storage import forgetting, unlisted_prompts
from misstep.storage.files import SPARE, explained_writes
from misstep.storage.journal import Journal
from misstep.storage.mirror import changing
from misstep.storage.partitions import Store
from misstep.storage.shedding import shed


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

    Needs a claim on everything, unless it is a dry run.
    """
    project = store.project
    _check_recipe(store, released)
    folders = [*_old_releases(out, keep), *_unused_partitions(store, out)]
    freed, entries, journal_bytes = _bytes_only_in(folders), dict[str, int](), 0
    if not dry_run:
        # These go first, since even opening the journal takes room.
        with changing(out, *folders), explained_writes(out):
            (out / SPARE).unlink(missing_ok=True)
            for folder in folders:
                shutil.rmtree(folder)
    if store.journal.exists():
        owners = {project.blob_owner(domain) for domain in project.recipe.domains}
        with _journal(store, dry_run) as journal:
            entries, journal_bytes = forgetting.keep_only(journal, dict(_scopes(store)), owners, dry_run)
    return Cleaned([str(folder.relative_to(out)) for folder in folders], freed, entries, journal_bytes)


def forget(store: Store, domain: str) -> None:
    """Removes a domain's runs, replays and votes, so that the next build makes them afresh."""
    tasks = store.tasks_in_reach(domain)
    scopes = (store.project.scope(domain, stage, task).name for task in tasks for stage in STAGES)
    with _journal(store) as journal:
        forgetting.forget_domain(journal, domain, scopes)
    for partition in store.stored(domain):
        store.discard(partition)
    unlisted_prompts.forget(store.out, domain)


def remove_old_snapshots(store: Store) -> None:
    """Tidies up after a release, which has the labels' transcripts too."""
    with store.holding_all():
        for partition, receipts in store.labelled().items():
            if not receipts["labels"].shed:
                shed(store, partition, receipts["labels"])
        with _journal(store) as journal:
            for domain in store.project.recipe.domains:
                if _is_all_of_todays_code(store, domain):
                    forgetting.remove_blobs(journal, domain, but_of=store.project.blob_owner(domain))


def _is_all_of_todays_code(store: Store, domain: str) -> bool:
    with_runs = [each for each in store.stored(domain) if store.path(each, "rollouts", "runs").exists()]
    batches = store.project.batches(domain)
    return all(each.batch < batches and "labels" in store.survey(each) for each in with_runs)


@contextmanager
def _journal(store: Store, read_only: bool = False) -> Iterator[Journal]:
    """For removing entries. At a URL, each file that has changed then replaces its segments."""
    if read_only:
        with closing(Journal(store.journal, read_only=True)) as journal:
            yield journal
        return
    with changing(store.out, *store.journal_paths), closing(Journal(store.journal)) as journal:
        yield journal
        for path in forgetting.unused_run_files(journal):
            with explained_writes(path):
                path.unlink()


def _check_recipe(store: Store, released: Mapping[str, int]) -> None:
    """A recipe that lacks some of the latest release may be the wrong one, and would cost paid calls."""
    remedy = "Name the recipe that built it, or run `misstep build` first."
    gone = sorted(released.keys() - store.project.recipe.domains.keys())
    if gone:
        raise InputError(f"The latest release has the domain {gone[0]}, and this recipe does not. {remedy}")
    stale = store.out_of_date()
    if stale:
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
            if partition in begun:
                yield from _folders(folder, "*/rejected")
            else:
                yield folder


def _scopes(store: Store) -> Iterator[tuple[str, str]]:
    """Each scope of today's tasks, with its domain's code. Tasks that no build has reached count too."""
    project = store.project
    for domain in project.recipe.domains:
        for task in store.tasks_in_reach(domain):
            for stage in STAGES:
                scope = project.scope(domain, stage, task)
                yield scope.name, scope.code


def _folders(under: Path, pattern: str) -> list[Path]:
    return sorted(path for path in under.glob(pattern) if path.is_dir() and not path.is_symlink())


def _bytes_only_in(folders: list[Path]) -> int:
    links: dict[int, int] = {}
    total = 0
    for status in (path.lstat() for folder in folders for path in folder.rglob("*") if path.is_file()):
        links[status.st_ino] = links.get(status.st_ino, 0) + 1
        if links[status.st_ino] == status.st_nlink:
            total += status.st_size
    return total
