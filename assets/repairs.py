"""The repairs asset."""

from misstep.assets.stage import StageAsset
from misstep.labelling.stages.repairs import REPAIRS
from misstep.records import Confirmed
from misstep.records.schemas import SCHEMAS

repairs = StageAsset(
    "repairs",
    "One row is a natural failure whose decisive step was found and confirmed.",
    group="prove",
    table="confirmed",
    schema=SCHEMAS[Confirmed],
    version=REPAIRS.version,
)
