"""The rollouts asset."""

from misstep.assets.stage import StageAsset
from misstep.labelling.stages.rollouts import ROLLOUTS
from misstep.records import Run
from misstep.records.schemas import SCHEMAS

rollouts = StageAsset(
    "rollouts",
    "One row is one run of the agents on one task, with its tape and its outcome.",
    group="generate",
    table="runs",
    schema=SCHEMAS[Run],
    version=ROLLOUTS.version,
)
