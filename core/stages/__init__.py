"""The stages that call models, each after those it needs."""

from misstep.domain import Bench
from misstep.stages.base import Bundle
from misstep.stages.injections import INJECTIONS
from misstep.stages.repairs import REPAIRS
from misstep.stages.replays import REPLAYS
from misstep.stages.rollouts import ROLLOUTS
from misstep.stages.votes import VOTES

STAGES = {stage.name: stage for stage in (ROLLOUTS, INJECTIONS, REPAIRS, REPLAYS, VOTES)}


async def run_stages(bench: Bench) -> dict[str, Bundle]:
    """Take one task through every stage in turn, landing nothing."""
    done: dict[str, Bundle] = {}
    for name, stage in STAGES.items():
        inputs = {need: done[need] for need in stage.needs}
        done[name] = await stage.work(bench, inputs) if stage.wanted(bench.recipe, inputs) else Bundle()
    return done
