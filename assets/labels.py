"""The labels asset."""

from misstep.assets.landing import stage_asset
from misstep.release.schemas import LABEL_TABLES
from misstep.stages.labels import LABELS_VERSION

labels = stage_asset(
    "labels",
    "One row is one distinct run, scrubbed, with its label and evidence or the reason that it has none.",
    group="deliver",
    table="runs",
    schema=LABEL_TABLES["runs"],
    version=LABELS_VERSION,
)
