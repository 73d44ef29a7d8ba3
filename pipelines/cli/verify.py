"""`misstep verify`."""

import json
import secrets
import sys
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

import typer

from misstep.pipelines.cli.options import JsonOption, ReleaseArgument
from misstep.records.errors import MisstepError

_LISTED = 20


def verify(
    release: ReleaseArgument,
    sample: Annotated[int | None, typer.Option(metavar="N", min=1, help="Verify only N labels.")] = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Supplies your own code, and where models run.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(metavar="URL", help="A server that has the release's models.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds its key.")
    ] = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="Replays in each arm.")] = 20,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=2**31, help="By default a new one.")
    ] = None,
    min_share: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="Exit with 1 if fewer hold.")
    ] = 0.9,
    as_json: JsonOption = False,
) -> None:
    """Run both arms of a release's labels again with new seeds, and count those that hold."""
    from misstep.analysis.verify import jobs_for, labels_of
    from misstep.execution.adhoc_jobs import run_jobs
    from misstep.labelling.job import RecipeDomain
    from misstep.pipelines.cli.display import Display
    from misstep.release.controls import ControlReport
    from misstep.release.release import Release
    from misstep.release.rerun import rerun_recipe
    from misstep.release.shares import Share
    from misstep.release.snapshots import StoredBlobs

    opened = Release.open(release)
    seed = secrets.randbelow(2**31) if seed is None else seed
    if not (labels := labels_of(opened, sample, seed)):
        raise MisstepError(f"{release} has no replay-confirmed label to verify.")
    rerun = rerun_recipe(opened, recipe, url, api_key_env)
    folder = recipe.resolve().parent if recipe else Path.cwd()
    for name in {label.domain for label in labels.values()}:
        domain, tasks = (
            RecipeDomain(name, rerun, folder),
            [*{x.task for x in labels.values() if x.domain == name}],
        )
        domain.check(tasks)
        if domain.workspaces:
            domain.workspaces.check_unchanged(tasks)
    for warning in opened.view.cautions:
        print(f"Warning: {warning}.", file=sys.stderr)
    with Display("labels") as display:
        jobs = jobs_for(opened, labels, runs, seed)
        found = run_jobs(rerun, folder, jobs, len(labels), display.progress, StoredBlobs.of(opened))
    places = {name: place for place, name in enumerate(labels)}
    findings = sorted(found, key=lambda finding: places[finding.id])
    share = Share.of(sum(finding.holds for finding in findings), len(findings))
    errors = sum(finding.error is not None for finding in findings)
    models = sorted({rerun.models[name].public_name for name in rerun.used_models})
    controls = ControlReport.of((labels[f.id].domain, check) for f in findings for check in f.checks)
    made_by = opened.manifest.controls.served_by if opened.manifest.controls else {}
    warnings = controls.warnings
    for name, now in controls.served_by.items():
        if name in made_by and set(now).isdisjoint(made_by[name]):
            warnings.append(
                f"models.{name} made the release as {made_by[name][0]!r}, and now answers as {now[0]!r}"
            )
    for warning in warnings:
        print(f"Warning: {warning}.", file=sys.stderr)
    if as_json:
        summary: dict[str, object] = {
            "labels": share.total,
            "held": share.hits,
            "errors": errors,
            "share": share.value,
        }
        summary["controls"] = controls.model_dump()
        print(json.dumps(summary | {"seed": seed, "models": models, "findings": [*map(asdict, findings)]}))
    else:
        for finding in [finding for finding in findings if not finding.holds][:_LISTED]:
            if tally := finding.tally:
                print("{} does not hold: faulty {}/{}, fixed {}/{}".format(finding.id, *astuple(tally)))
            else:
                print(f"{finding.id} could not be run: {finding.error}")
        print("\n".join(controls.lines))
        print(f"Labels that hold: {share}.")
        if combined := [finding.p_value for finding in findings if finding.holds and finding.p_value]:
            print(
                f"With their rows' own replays added, the largest p-value among them is {max(combined):.2g}."
            )
        print(f"Replayed on {', '.join(models)}, {runs} runs an arm, seed {seed}; {errors} could not be run.")
    if share.value < min_share:
        raise MisstepError(f"Fewer than {min_share:.0%} of the labels hold.")
