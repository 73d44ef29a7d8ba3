"""`misstep publish`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from misstep.pipelines.cli.options import ReleaseArgument
from misstep.records.errors import InputError

if TYPE_CHECKING:
    from misstep.recipe.operation import PublishSpec


def publish(
    release: ReleaseArgument,
    repo: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="By default, the recipe's.")] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="In place of a repo: s3://..., or any fsspec URL."),
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Create a public repo, or write to one.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate and list the changes only.")] = False,
    allow_shrink: Annotated[
        bool, typer.Option("--allow-shrink", help="Even if the repo has more domains, tasks or labels.")
    ] = False,
) -> None:
    """Validate a release and put it on the Hugging Face Hub, or at an fsspec URL."""
    from misstep.release.release import Release
    from misstep.validators.release import publish_if_valid

    opened = Release.open(release)
    target = _target(opened.manifest.recipe.get("publish") or {}, repo, url, public, allow_shrink)
    done = publish_if_valid(opened, target, dry_run)
    if dry_run:
        for verb, names in (("upload", done.changes.upload), ("delete", done.changes.delete)):
            print("".join(f"would {verb} {name}\n" for name in names), end="")
        print(f"Dry run: nothing was sent to {done.url}.")
        return
    changes = "no change"
    if done.changes:
        changes = f"{len(done.changes.upload)} files uploaded, {len(done.changes.delete)} deleted"
    print(f"{done.url} has {done.tag} ({changes}).")
    if target.repo:
        print(f"  datasets.load_dataset({target.repo!r}, revision={done.tag!r})")


def _target(
    stored: dict[str, Any], repo: str | None, url: str | None, public: bool, allow_shrink: bool
) -> "PublishSpec":
    """`stored` is the `publish` section of the release's recipe."""
    from pydantic import ValidationError

    from misstep.recipe.operation import PublishSpec

    if repo and url:
        raise InputError("Pass --repo or --url, and not both.")
    if not url:
        repo = repo or stored.get("repo")
    if not (url or repo):
        raise InputError("The release's recipe names no repo. Pass --repo OWNER/NAME, or --url.")
    public = public or (stored.get("repo") == repo and stored.get("private") is False)
    try:
        return PublishSpec(repo=repo, url=url, private=not public, allow_shrink=allow_shrink)
    except ValidationError:
        if url:
            raise InputError(
                "--url: expected a URL such as s3://bucket/folder, with no password or query in it."
            ) from None
        raise InputError(f"--repo: expected OWNER/NAME, not {repo!r}.") from None
