"""Assembles the landed labels into a draft release, and promotes a draft that has passed validation."""

import json
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.recipe.recipe import Recipe
from misstep.recipe.review import Decision
from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import digest
from misstep.release import guessers, tallies
from misstep.release.card import write_card
from misstep.release.joining import Block, blocks_of
from misstep.release.manifest import RELEASE_VERSION, Cost, Explanations, File, Manifest, Panel, Shard, Source
from misstep.release.panel import WeightedPanel
from misstep.release.public_recipe import public_recipe
from misstep.release.release import Release
from misstep.release.review import decisions_on, reviews_in
from misstep.release.shards import describe, intact, join_shards, reuse_shard, write_shard
from misstep.release.sql import add_views, database, read_parquet
from misstep.release.views import VIEWS_VERSION
from misstep.storage.files import explained_writes, write_text
from misstep.storage.location import url_of
from misstep.storage.mirror import POINTER, changing, point_at
from misstep.storage.tables import Row


def latest(out: Path) -> Release | None:
    try:
        return Release.open(out / "latest")
    except InputError:
        return None


def up_to_date(build: Build) -> Release | None:
    """The latest release, if it is whole and a new one would hold the same rows."""
    release = latest(build.out)
    if (
        release
        and release.manifest.content == content_of(build)
        and intact(release, list(release.manifest.files))
    ):
        return release
    return None


def assemble(build: Build) -> Release:
    """Waits for the runs that are building partitions. The caller holds `build.alone()`."""
    with build.store.holding_all():
        build.secrets.refresh()
        return _assemble(build)


def _assemble(build: Build) -> Release:
    labelled, recipe = build.store.labelled(), build.project.recipe
    if stale := build.store.out_of_date():
        names = ", ".join(map(str, stale[:5]))
        if len(stale) > 5:
            names += f" and {len(stale) - 5} more"
        raise MisstepError(
            f"No release was written, since it would lose {names}: no labels from today's recipe. "
            "Materialise `labels` there, or run `misstep build`."
        )
    if not labelled:
        raise MisstepError("No partition has labels from this recipe yet. Materialise `labels` first.")
    folder = build.out / "releases" / ".draft"
    with explained_writes(folder), database() as connection:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        panel, explanations, files, shards = _write_data(build, labelled, folder)
        add_views(connection, folder, list(files))
        domains, content = tallies.funnels(connection, labelled), content_of(build)
        manifest = Manifest(
            misstep_version=version("misstep"),
            name=recipe.name,
            release=f"v{_next_number(folder.parent):04d}-{content[:8]}",
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            content=content,
            recipe=public_recipe(recipe),
            models={name: recipe.models[name].public_name for name in recipe.used_models},
            sources=_sources(build, labelled),
            counts=tallies.summed(domains),
            domains=domains,
            errors=tallies.errors(labelled),
            unresolved=tallies.grouped(connection, "why", "unresolved"),
            balance=tallies.balance(connection),
            faults=tallies.yields(connection, build.store, labelled),
            controls=tallies.controls(connection, build.store, labelled),
            panel=panel,
            explanations=explanations,
            shapes=tallies.grouped(connection, "shape", "failures WHERE evidence = 'replay'"),
            baselines=guessers.cross_validated(guessers.sample(connection)),
            cost=Cost.of(build.spending(), recipe),
            configs=tallies.rows_by_split(files),
            files=files,
            adaptations=build.adaptations(),
            shards=shards,
            code={name: build.project.code[name] for name in domains},
            review=reviews_in(connection, recipe.decisions) if recipe.review else None,
        )
        manifest = Manifest.model_validate(build.scrub.deep(manifest.model_dump()))
        write_card(folder / "README.md", manifest)
        manifest.files["README.md"] = describe(folder / "README.md")
        write_text(folder / "manifest.json", manifest.model_dump_json(indent=1))
    return Release(folder, manifest)


def promote(draft: Release, out: Path) -> Release:
    """At a URL, the pointer goes up last."""
    path, pointer = draft.path.with_name(draft.manifest.release), out / POINTER
    with changing(out, path, pointer), explained_writes(out / "latest"):
        if url_of(out):
            # An upload that was cut short may have left files under this name.
            shutil.rmtree(path, ignore_errors=True)
            write_text(pointer, json.dumps({"format_version": 1, "release": path.name}))
        draft.path.rename(path)
        if (out / "latest").is_dir() and not (out / "latest").is_symlink():
            # Copying the output folder can turn the link into a folder. It is kept, out of the way.
            (out / "latest").rename(path.with_name(f"before-{path.name}"))
        point_at(out, path.name)
    return Release(path, draft.manifest)


def reject(draft: Release, out: Path) -> Path:
    with changing(out, out / "rejected"):
        shutil.rmtree(out / "rejected", ignore_errors=True)
        return draft.path.rename(out / "rejected")


def _write_data(
    build: Build, labelled: tallies.Labelled, folder: Path
) -> tuple[Panel, Explanations, dict[str, File], dict[str, Shard]]:
    files: dict[str, File] = {}
    shards, previous, recipe, path = {}, latest(build.out), build.project.recipe, build.store.path
    with database() as connection:
        for table in ("runs", "votes"):
            read_parquet(connection, [path(each, "labels", table) for each in labelled]).create_view(table)
        judges = WeightedPanel(connection, recipe)
        panel = judges.score()
        agreed: dict[Partition, list[Row]] = {each: [] for each in labelled}
        keys = {}
        for partition, receipts in labelled.items():
            runs, votes = path(partition, "labels", "runs"), path(partition, "labels", "votes")
            if panel.domains[partition.domain].admitted:
                agreed[partition] = judges.labels(runs, votes)
            rows = receipts["labels"].content, agreed[partition], _plain(decisions_on(runs, recipe.decisions))
            keys[partition] = digest(RELEASE_VERSION, VIEWS_VERSION, *rows, _views(recipe), *_leaks(build))

        def key_of(block: Block) -> str:
            return digest([*map(key_of, block.parts)]) if block.parts else keys[block.partitions[0]]

        def written(block: Block) -> dict[str, File]:
            reused = reuse_shard(previous, block, key_of(block), folder)
            if reused is not None:
                return reused
            if block.parts:
                return join_shards(block, [name for part in block.parts for name in written(part)], folder)
            [partition] = block.partitions
            return write_shard(build.store, partition, agreed[partition], folder, build.scrub)

        sizes = {
            each: sum(path(each, "labels", table).stat().st_size for table in receipts["labels"].files)
            for each, receipts in labelled.items()
        }
        for block in blocks_of(sizes):
            own = written(block)
            files |= own
            shards[str(block)] = Shard(key=key_of(block), files=list(own))
        return panel, tallies.explanations(connection), files, shards


def _views(recipe: Recipe) -> object:
    """All of a recipe that decides which rows the same labels give."""
    return recipe.views.evidence, recipe.replay.model_dump(include={"branches", "alpha", "min_effect"})


def _leaks(build: Build) -> range:
    """Once a secret is found in a release, none of its files is used again."""
    return range(build.secrets.leaks)


def _plain(decisions: Mapping[str, Decision]) -> list[object]:
    return [decisions[run].model_dump() for run in sorted(decisions)]


def _sources(build: Build, labelled: tallies.Labelled) -> dict[str, Source]:
    sets = {partition.domain: build.project.tasks[partition.domain] for partition in labelled}
    return {name: Source(origin=s.origin, licence=s.licence, credit=s.credit) for name, s in sets.items()}


def content_of(build: Build) -> str:
    """Names the rows that a release would hold now."""
    recipe, labelled = build.project.recipe, build.store.labelled()
    landed = {
        str(partition): [r.content for r in receipts.values()] for partition, receipts in labelled.items()
    }
    sources = {name: source.model_dump() for name, source in _sources(build, labelled).items()}
    settings = recipe.model_dump(include={"name", "judges", "views"}), _plain(recipe.decisions)
    return digest(RELEASE_VERSION, VIEWS_VERSION, landed, sources, settings, _views(recipe), *_leaks(build))


def _next_number(releases: Path) -> int:
    numbers = [path.name[1:].partition("-")[0] for path in releases.glob("v*")]
    return max((int(number) for number in numbers if number.isdecimal()), default=0) + 1
