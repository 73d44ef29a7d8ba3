"""Misstep's Dagster definitions. `dagster dev -m misstep.pipelines.deployment` loads them."""

import os
from pathlib import Path

import dagster as dg

from misstep.assets.names import Names
from misstep.pipelines.jobs import Jobs
from misstep.pipelines.projects import check_schedule, recipe_file
from misstep.pipelines.resources import BuildResource
from misstep.pipelines.schedules import next_batch_schedule
from misstep.pipelines.sensors import sensors
from misstep.recipe.load import load_recipe
from misstep.storage.location import as_text, out_folder


def make_definitions(
    recipe: Path | str | None, out: Path | str, key_prefix: str | None, may_spend: bool
) -> dg.Definitions:
    """`may_spend` says whether the schedule and the sensor that call models begin switched on."""
    jobs = Jobs(Names(key_prefix))
    if not isinstance(recipe, dg.EnvVar):
        recipe = str(recipe_file(recipe).resolve())
    if not isinstance(out, dg.EnvVar):
        out = as_text(out_folder(out))
    builds = BuildResource(recipe=recipe, out=out)
    path = recipe_file(builds.process_config_and_initialize().recipe)
    schedules = []
    if cron := load_recipe(path).schedule:
        check_schedule(path, cron)
        schedules.append(next_batch_schedule(jobs, builds, cron, may_spend))
    return dg.Definitions(
        assets=jobs.assets,
        jobs=[jobs.label_batch, jobs.cut_release],
        resources={jobs.names.resource: builds},
        schedules=schedules,
        sensors=sensors(jobs, builds, may_spend),
    )


@dg.definitions
def defs() -> dg.Definitions:
    """Misstep's own deployment."""
    recipe, out = os.environ.get("MISSTEP_RECIPE"), os.environ.get("MISSTEP_OUT", "out")
    own = make_definitions(recipe, out, key_prefix=None, may_spend=True)
    return dg.Definitions.merge(own, dg.Definitions(executor=dg.in_process_executor))
