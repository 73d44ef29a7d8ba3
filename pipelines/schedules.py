"""The recipe's `schedule`: each tick builds the next batch. A sensor then releases and publishes it."""

import dagster as dg

from misstep.pipelines import partition_selection
from misstep.pipelines.jobs import Jobs
from misstep.pipelines.resources import BuildResource
from misstep.storage.migrate.choices import to_choose
from misstep.storage.migrate.folder import is_due


def next_batch_schedule(jobs: Jobs, builds: BuildResource, cron: str, running: bool) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=jobs.names.of("next_batch"),
        cron_schedule=cron,
        job=jobs.label_batch,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED,
        description="Builds each domain's next batch of new tasks, and any earlier batch with work left.",
    )
    def next_batch(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if jobs.is_busy(context.instance):
            return dg.SkipReason("An earlier run is still going.")
        with builds.reading() as build:
            if is_due(build.store):
                if question := to_choose(build.store):
                    return dg.SkipReason(question)
                # A tick is a build. Which batch comes next is known only once the folder is migrated.
                with build:
                    pass
            if build.budget_spent():
                return dg.SkipReason("The recipe's budget is spent.")
            partitions = partition_selection.for_a_schedule_tick(build.project, build.store)
            if not partitions:
                return dg.SkipReason("There is nothing new.")
            return jobs.label_request(context.instance, build.project, partitions, "tick")

    return next_batch
