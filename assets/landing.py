"""What every partitioned asset does: await its records, check them, and land them only if they pass."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import dagster as dg
import pyarrow as pa

from misstep.assets.metadata import partition_metadata
from misstep.assets.partitions import PARTITIONS, partition_of
from misstep.execution.build import Build
from misstep.records.errors import MisstepError
from misstep.storage.partitions import NEEDS
from misstep.validators.error_rate import check_error_rate
from misstep.validators.suites import check_stage

Events = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]
_CHECKS = {
    "expectations": "The Great Expectations suites of the stage's tables hold.",
    "error_rate": "At most max_error_rate of the records are errors.",
}
POOL = "misstep"
"""Dagster's concurrency pool of every asset. One run at a time keeps the models full."""


def column_schema(schema: pa.Schema) -> dict[str, dg.TableSchema]:
    return {"dagster/column_schema": dg.TableSchema([dg.TableColumn(f.name, str(f.type)) for f in schema])}


def check_result(name: str, problems: list[str]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(check_name=name, passed=not problems, metadata={"problems": problems})


def hiding_secrets(asset: Callable[[dg.AssetExecutionContext, Build], Events]) -> Callable[..., Events]:
    """Dagster writes an asset's error to its event log, with all of its causes."""

    @wraps(asset)
    def guarded(context: dg.AssetExecutionContext, build: Build) -> Events:
        with build.scrub.hiding_errors():
            yield from asset(context, build)

    return guarded


def stage_asset(
    stage: str, description: str, *, group: str, table: str, schema: pa.Schema, version: int
) -> dg.AssetsDefinition:
    """`table` is the one whose rows the description speaks of."""
    needs = NEEDS[stage]

    @dg.asset(
        name=stage,
        description=description,
        group_name=group,
        kinds={"parquet"} if stage in ("tasks", "labels") else {"ray", "parquet"},
        # Only the nearest, so that the graph shows the flow rather than every file that is read.
        deps=[need for need in needs if not any(need in NEEDS[other] for other in needs)],
        partitions_def=PARTITIONS,
        pool=POOL,
        code_version=str(version),
        metadata=column_schema(schema),
        check_specs=[
            dg.AssetCheckSpec(name, asset=stage, description=text, blocking=True, partitions_def=PARTITIONS)
            for name, text in _CHECKS.items()
        ],
        output_required=False,
    )
    @hiding_secrets
    def asset(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
        partition = partition_of(context.partition_key)
        if partition.domain not in build.project.tasks:
            raise MisstepError(f"The recipe no longer has a domain {partition.domain!r}.")
        selected = context.job_def.asset_layer.executable_asset_keys
        build.scheduler.work_ahead([partition], [key.path[-1] for key in selected])
        problems: dict[str, list[str]] = {name: [] for name in _CHECKS}
        receipt = build.store.landed(partition, stage)
        reused = receipt is not None
        if reused:
            context.log.info("The landed files were made from this recipe and these inputs.")
        else:
            draft = build.draft(partition, stage, context.run.run_id)
            problems["expectations"] = build.scrub.deep(check_stage(stage, draft))
            problems["error_rate"] = check_error_rate(stage, draft, build.project.recipe.max_error_rate)
            if not any(problems.values()):
                receipt = build.store.land(partition, stage, draft)
        if receipt:
            metadata = partition_metadata(build, partition, stage, table, receipt) | {"reused": reused}
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(receipt.content))
        yield from (check_result(name, lines) for name, lines in problems.items())
        if receipt is None:
            lines = "; ".join(line for lines in problems.values() for line in lines)
            kept = build.store.set_aside(partition, stage, draft)
            raise PartitionFailed(
                f"{partition}: {lines}\nThe rows are in {kept}. A rerun retries the errors."
            )

    return asset


class PartitionFailed(MisstepError):
    """One partition's checks failed. The others can still be built."""
