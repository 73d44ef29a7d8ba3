"""The labels asset."""

from misstep.assets.stage import StageAsset
from misstep.labelling.stages import LABELS_VERSION
from misstep.records.rows import LABEL_TABLES

labels = StageAsset(
    "labels",
    "One row is one distinct run, scrubbed, with its label and evidence or the reason that it has none.",
    group="deliver",
    table="runs",
    schema=LABEL_TABLES["runs"],
    version=LABELS_VERSION,
)
