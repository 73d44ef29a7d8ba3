"""The recipe's `schedule`: each tick builds the next batch. A sensor then releases and publishes it."""

from pathlib import Path

import dagster as dg

from misstep.pipelines import partition_selection
from misstep.pipelines.jobs import label_batch
from misstep.pipelines.requests import is_busy, label_requests, read_only_build
from misstep.storage.migrate.choices import to_choose
from misstep.storage.migrate.folder import is_due


def next_batch_schedule(recipe: Path, out: Path, cron: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule=cron,
        job=label_batch,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Builds each domain's next batch of new tasks, and any earlier batch with work left.",
    )
    def next_batch(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if is_busy(context.instance):
            return dg.SkipReason("An earlier run is still going.")
        build = read_only_build(recipe, out)
        if is_due(build.store):
            if question := to_choose(build.store):
                return dg.SkipReason(question)
            # A tick is a build. Which batch comes next is known only once the folder is migrated.
            with build:
                pass
        if build.budget_spent():
            return dg.SkipReason("The recipe's budget is spent.")
        partitions = partition_selection.for_a_schedule_tick(build.project, build.store)
        return label_requests(context.instance, partitions) or dg.SkipReason("There is nothing new.")

    return next_batch
