"""The injections asset."""

from misstep.assets.stage import StageAsset
from misstep.labelling.stages.injections import INJECTIONS
from misstep.records import Run
from misstep.records.schemas import SCHEMAS

injections = StageAsset(
    "injections",
    "One row is a run that failed after a fault was planted in a successful rollout.",
    group="generate",
    table="runs",
    schema=SCHEMAS[Run],
    version=INJECTIONS.version,
)
