"""What the graph says of a partitioned asset."""

from dataclasses import dataclass

import dagster as dg
import pyarrow as pa

from misstep.assets.names import Names
from misstep.labelling.stages import STAGES
from misstep.storage.partitions import NEEDS


@dataclass(frozen=True, slots=True)
class StageAsset:
    name: str
    description: str
    group: str
    table: str
    """The one whose rows the description speaks of."""
    schema: pa.Schema
    version: int

    def spec(self, names: Names) -> dg.AssetSpec:
        needs = NEEDS[self.name]
        # So that the graph shows the flow, and not every file that is read.
        nearest = [stage for stage in needs if not any(stage in NEEDS[other] for other in needs)]
        if self.name in STAGES:
            nearest += STAGES[self.name].steered_by
        return dg.AssetSpec(
            names.key(self.name),
            description=self.description,
            group_name=names.of(self.group),
            kinds={"ray", "parquet"} if self.name in STAGES else {"parquet"},
            deps=[names.key(stage) for stage in nearest],
            partitions_def=names.partitions,
            code_version=str(self.version),
            metadata=column_schema(self.schema),
            skippable=True,
        )


def column_schema(schema: pa.Schema) -> dict[str, dg.TableSchema]:
    return {"dagster/column_schema": dg.TableSchema([dg.TableColumn(f.name, str(f.type)) for f in schema])}
