"""The votes asset."""

from misstep.assets.stage import StageAsset
from misstep.labelling.stages.votes import VOTES
from misstep.records import Vote
from misstep.records.schemas import SCHEMAS

votes = StageAsset(
    "votes",
    "One row is one judge's opinion of one failed run, or its abstention.",
    group="prove",
    table="votes",
    schema=SCHEMAS[Vote],
    version=VOTES.version,
)
