"""The stages that call models, each after those it needs."""

from misstep.stages.injections import INJECTIONS
from misstep.stages.repairs import REPAIRS
from misstep.stages.replays import REPLAYS
from misstep.stages.rollouts import ROLLOUTS
from misstep.stages.votes import VOTES

STAGES = {stage.name: stage for stage in (ROLLOUTS, INJECTIONS, REPAIRS, REPLAYS, VOTES)}
