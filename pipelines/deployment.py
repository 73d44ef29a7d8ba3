"""Misstep's Dagster definitions. `dagster dev -m misstep.pipelines.deployment` loads them."""

import os
from pathlib import Path

import dagster as dg

from misstep.pipelines.jobs import ASSETS, cut_release, label_batch
from misstep.pipelines.projects import QUICKSTART, check_schedule
from misstep.pipelines.resources import build_resource
from misstep.pipelines.schedules import next_batch_schedule
from misstep.pipelines.sensors import sensors
from misstep.recipe.load import load_recipe


def make_definitions(recipe: Path | str | None, out: Path | str) -> dg.Definitions:
    path, folder = Path(recipe or QUICKSTART).resolve(), Path(out).resolve()
    if cron := load_recipe(path).schedule:
        check_schedule(path, cron)
    return dg.Definitions(
        assets=ASSETS,
        jobs=[label_batch, cut_release],
        resources={"build": build_resource(path, folder)},
        schedules=[next_batch_schedule(path, folder, cron)] if cron else [],
        sensors=sensors(path, folder),
        executor=dg.in_process_executor,
    )


@dg.definitions
def defs() -> dg.Definitions:
    return make_definitions(os.environ.get("MISSTEP_RECIPE"), os.environ.get("MISSTEP_OUT", "out"))
