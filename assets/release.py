"""The release asset."""

import dagster as dg

from misstep.assets.landing import POOL, Events, check_result, column_schema, hiding_secrets
from misstep.execution.build import Build
from misstep.records.errors import MisstepError
from misstep.release.assemble import assemble, promote, reject, up_to_date
from misstep.release.manifest import RELEASE_VERSION
from misstep.release.schemas import CONFIGS
from misstep.report import write_report
from misstep.validators.release import CHECKS, Findings, last_validated, note_validated, validate


@dg.asset(
    description="All labels as one validated dataset. One row of `failures` is one labelled run.",
    group_name="deliver",
    kinds={"duckdb", "parquet"},
    deps=["labels"],
    pool=POOL,
    code_version=str(RELEASE_VERSION),
    metadata=column_schema(CONFIGS["failures"]),
    check_specs=[
        dg.AssetCheckSpec(n, asset="release", description=d, blocking=True) for n, d in CHECKS.items()
    ],
    output_required=False,
)
@hiding_secrets
def release(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
    findings = Findings({name: [] for name in CHECKS}, [])
    made = up_to_date(build)
    if made is None:
        draft = assemble(build)
        findings = validate(draft, since=last_validated(build.out))
        if findings.lines:
            yield from (check_result(name, problems) for name, problems in findings.problems.items())
            lines = "".join(f"\n  {line}" for line in findings.lines)
            raise MisstepError(f"The release failed validation, and is in {reject(draft, build.out)}:{lines}")
        made = promote(draft, build.out)
        note_validated(build.out, made)
    report = build.out / "report.html"
    write_report(made, report)
    for warning in findings.warnings:
        context.log.warning(warning)
    manifest = made.manifest
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(manifest.content),
        metadata={
            **manifest.counts,
            **manifest.cost.total,
            "calls_outside_partitions": manifest.cost.total["calls"] - build.calls_of_partitions(),
            "dagster/row_count": manifest.counts["failures"],
            "report": dg.MetadataValue.path(report),
            "release": manifest.release,
            "path": dg.MetadataValue.path(made.path),
        },
    )
    yield from (check_result(name, problems) for name, problems in findings.problems.items())
