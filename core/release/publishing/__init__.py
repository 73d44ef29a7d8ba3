"""Publishing a release to the Hugging Face Hub, or to an fsspec URL."""

from misstep.recipe.operation import PublishSpec
from misstep.release.publishing import file_system, hub
from misstep.release.publishing.changes import Publication
from misstep.release.release import Release


def check_access(target: PublishSpec) -> None:
    """Raises InputError for a missing token or back end."""
    if target.url:
        file_system.file_system(target.url)
    else:
        hub.hub_token()


def publish(release: Release, target: PublishSpec, dry_run: bool = False) -> Publication:
    if target.url:
        return file_system.publish(release, target, dry_run)
    return hub.publish(release, target, dry_run)
