"""From a recipe's `tasks` section to the tasks."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from misstep.errors import InputError
from misstep.recipe.tasks import TaskSource
from misstep.records import Task
from misstep.tasks.answers import respell
from misstep.tasks.collect import collect
from misstep.tasks.formats.files import read_file
from misstep.tasks.formats.request import Request
from misstep.tasks.generators import generated, generator_named
from misstep.tasks.hub import HubSplit, find_split
from misstep.tasks.own_columns import own_layout
from misstep.tasks.paths import find_file
from misstep.tasks.presets import preset_named
from misstep.tasks.presets.base import Preset
from misstep.tasks.rows import Row

_COLUMN_KEYS = ("id", "question", "answer", "tests", "context", "decimal")
_HUB_KEYS = ("config", "split", "revision")


@dataclass(frozen=True, slots=True)
class TaskSet:
    tasks: Sequence[Task]
    """In the source's order, after `offset` and `limit`."""
    endless: bool
    """Whether this is a generator with no limit. Take slices of its tasks, and never all of them."""
    origin: str
    """For the dataset card, so never a full path."""
    licence: str | None
    credit: str | None
    warnings: tuple[str, ...] = ()


def defaults_for(source: TaskSource) -> tuple[str | None, str | None]:
    """The names of the grader and the team that suit a source. Reads no data."""
    if source.generator:
        generator = generator_named(source.generator)
        return generator.grader, generator.team
    if source.preset:
        preset = preset_named(source.preset)
        return preset.grader, preset.team
    return ("tests", "code") if source.tests else (None, None)


def load_tasks(source: TaskSource, folder: Path, seed: int) -> TaskSet:
    """`folder` is the recipe's. Every mistake in the source is an InputError."""
    warnings = _ignored_keys(source)
    if source.generator:
        made = generated(source.generator, seed, source.offset, source.limit)
        return TaskSet(
            made, source.limit is None, source.generator, source.licence, source.credit, tuple(warnings)
        )
    preset = preset_named(source.preset) if source.preset else None
    files: Iterable[tuple[str, Path]]
    if source.path:
        path = find_file(source.path, folder, preset)
        name, origin, licence, credit = str(path), path.name, None, None
        files = [(name, path)]
    else:
        split = _hub_split(source, preset, warnings)
        name, origin, licence, credit = f"Hub dataset {split.repo}", split.repo, split.licence, None
        files = split.download()
    if preset:
        origin, licence, credit = preset.name, preset.licence, preset.credit
    tasks = _read(name, files, source, preset, warnings)
    return TaskSet(tasks, False, origin, source.licence or licence, source.credit or credit, tuple(warnings))


def _ignored_keys(source: TaskSource) -> list[str]:
    reasons: dict[str, str] = {}
    if source.generator:
        reasons = dict.fromkeys((*_COLUMN_KEYS, *_HUB_KEYS, "sheet"), "a generator reads no file")
    if source.preset:
        reasons |= dict.fromkeys(_COLUMN_KEYS, "a preset knows its columns")
    if source.path:
        reasons |= dict.fromkeys(_HUB_KEYS, "it applies only to the Hub")
    return [f"tasks.{key} is ignored, since {why}." for key, why in reasons.items() if getattr(source, key)]


def _hub_split(source: TaskSource, preset: Preset | None, warnings: list[str]) -> HubSplit:
    repo, config, split = source.hub or "", source.config, source.split
    if preset and repo in ("", preset.hub):
        repo, config, split = preset.hub, config or preset.config, split or preset.split
    return find_split(repo, config, split, source.revision, warnings)


def _read(
    name: str,
    files: Iterable[tuple[str, Path]],
    source: TaskSource,
    preset: Preset | None,
    warnings: list[str],
) -> tuple[Task, ...]:
    layout = preset.layout if preset else own_layout(source)

    def all_rows() -> Generator[Row, None, None]:
        for file, path in files:
            yield from read_file(path, Request(file, layout.columns, source.sheet, warnings))

    with closing(all_rows()) as rows:
        skipped = sum(1 for _ in islice(rows, source.offset))
        found = collect(islice(rows, source.limit), layout, warnings)
    if not found and skipped:
        raise InputError(
            f"{name}: tasks.offset is {source.offset:,}, but there are only {skipped:,} rows. Lower it."
        )
    if not found:
        raise InputError(f"{name}: there are no tasks in it. Add a row for each task.")
    if preset or source.tests:
        return tuple(task for _, task in found)
    return tuple(respell(found, source.decimal, warnings))
