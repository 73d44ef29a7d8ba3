"""The publishing asset."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from misstep.assets.names import Names
from misstep.assets.opening import opened
from misstep.execution.build import Build
from misstep.release.release import Release
from misstep.storage.state import State
from misstep.validators.release import last_validated, publish_if_valid


def hub_dataset(names: Names) -> dg.AssetsDefinition:
    @dg.asset(
        key=names.key("hub_dataset"),
        description="The latest release on the Hub or at a URL, if the recipe has `publish`.",
        group_name=names.of("deliver"),
        kinds={"huggingface"},
        deps=[names.key("release")],
        code_version="1",
        pool=names.pool,
        required_resource_keys={names.resource},
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with opened(context, names) as build, build.alone():
            yield from _publish(context, build)

    return asset


def _publish(context: dg.AssetExecutionContext, build: Build) -> Iterator[Any]:
    target = build.project.recipe.publish
    if target is None:
        context.log.info("The recipe has no `publish`.")
        return
    release = Release.open(build.out / "latest")
    done = publish_if_valid(release, target, since=last_validated(build.out))
    State.update(build.out, published={target.place: done.tag})
    build.progress.say(f"Published {done.tag} to {done.url}")
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(release.manifest.content),
        metadata={
            "url": dg.MetadataValue.url(done.url),
            "tag": done.tag,
            "files_uploaded": len(done.changes.upload),
            "files_deleted": len(done.changes.delete),
            "dagster/row_count": release.manifest.counts["failures"],
        },
    )
