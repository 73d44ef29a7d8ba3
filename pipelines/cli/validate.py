"""`misstep validate`."""

from misstep.pipelines.cli.options import ReleaseArgument
from misstep.records.errors import MisstepError


def validate(release: ReleaseArgument) -> None:
    """Run a build's checks on a release: files, expectations, integrity, leakage and secrets."""
    from misstep.release.release import Release
    from misstep.validators import release as checks

    opened = Release.open(release)
    findings = checks.validate(opened)
    for check in checks.CHECKS:
        problems = findings.problems.get(check)
        print(f"{check:<13}{'not run' if problems is None else 'FAILED' if problems else 'ok'}")
    for warning in findings.warnings:
        print(f"Warning: {warning}.")
    if findings.lines:
        raise MisstepError(f"{release} is not valid:" + "".join(f"\n  {line}" for line in findings.lines))
    print(f"{opened.manifest.release} is valid: {opened.manifest.counts['failures']} labelled failures.")
