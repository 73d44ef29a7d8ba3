"""The tasks asset."""

from misstep.assets.stage import StageAsset
from misstep.records import Task
from misstep.records.schemas import SCHEMAS

tasks = StageAsset(
    "tasks",
    "One row is one task of the batch, with its gold answer.",
    group="generate",
    table="tasks",
    schema=SCHEMAS[Task],
    version=1,
)
