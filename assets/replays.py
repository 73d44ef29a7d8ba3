"""The replays asset."""

from misstep.assets.stage import StageAsset
from misstep.labelling.stages.replays import REPLAYS
from misstep.records import Replay
from misstep.records.schemas import SCHEMAS

replays = StageAsset(
    "replays",
    "One row is one continuation of a failed run, with the faulty or the fixed step.",
    group="prove",
    table="replays",
    schema=SCHEMAS[Replay],
    version=REPLAYS.version,
)
