"""The publishing asset."""

import dagster as dg

from misstep.assets.landing import POOL, Events, hiding_secrets
from misstep.execution.build import Build
from misstep.release.release import Release
from misstep.storage.state import State
from misstep.validators.release import last_validated, publish_if_valid


@dg.asset(
    description="The latest release on the Hub or at a URL, if the recipe has `publish`.",
    group_name="deliver",
    kinds={"huggingface"},
    deps=["release"],
    code_version="1",
    pool=POOL,
    output_required=False,
)
@hiding_secrets
def hub_dataset(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
    target = build.project.recipe.publish
    if target is None:
        context.log.info("The recipe has no `publish`.")
        return
    release = Release.open(build.out / "latest")
    done = publish_if_valid(release, target, since=last_validated(build.out))
    State.update(build.out, published=State.read(build.out).published | {target.place: done.tag})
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
