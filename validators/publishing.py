"""Only a release that passes every check, here and now, leaves this machine."""

from misstep.errors import MisstepError
from misstep.publish.hub import Publication, hub_token, publish
from misstep.recipe.operation import PublishSpec
from misstep.release.release import Release
from misstep.validators.release import validate


def publish_if_valid(release: Release, target: PublishSpec, dry_run: bool = False) -> Publication:
    hub_token()
    if lines := validate(release).lines:
        raise MisstepError(
            "The release is not valid, and was not published:" + "".join(f"\n  {x}" for x in lines)
        )
    return publish(release, target, dry_run)
