"""A real `Build`, with its flow, journal and partitions, whose jobs run in this process and not on Ray."""

from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from misstep.execution.build import Build
from misstep.execution.pool import Pool
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.labelling.project import Partition
from misstep.labelling.stages import STAGES
from misstep.models.caller import Caller, Model, Models
from misstep.models.slots import Slots
from misstep.pipelines.projects import load_project
from misstep.release.assemble import content_of
from misstep.storage.partitions import NEEDS
from misstep.storage.tables import read_rows


@dataclass
class Built:
    ran: set[str]
    """The stages that were landed anew."""
    tables: dict[tuple[str, str], list[dict]]
    """The rows of the labels, by domain and table."""
    content: str


def build_here(recipe: Path, out: Path, engine) -> Built:
    """`engine` answers for every model."""
    project = load_project(recipe)
    domains = {name: RecipeDomain(name, project.recipe, project.folder) for name in project.recipe.domains}
    by_name = {
        name: Model(spec, engine, Slots(64), spec.tool_calls == "native")
        for name, spec in project.recipe.models.items()
    }
    models = Models(by_name)

    class Here(Pool):
        def start(self):
            self._thread.start()

        async def _serve(self):
            # As in the real pool, the journal is open before the build goes on.
            assert self.journal
            self._connected.set()

        async def run(self, job, if_killed=None):
            caller = Caller(models, job.stage, job.scope, self.journal.entries(job.scope))
            output = await job.work(RecipeRunner(domains[job.domain], job.task, caller), job.inputs)
            self.journal.write(models.outbox.flush()[0])
            return output

    ran, tables = set(), {}
    with (
        mock.patch("misstep.execution.scheduler.Pool", Here),
        mock.patch("misstep.execution.pool.remove_abandoned"),
        Build(project, out) as build,
    ):
        partitions = [Partition(name, n) for name in domains for n in range(project.batches(name))]
        build.scheduler.work_ahead(partitions, STAGES)
        for partition in partitions:
            for stage in NEEDS:
                if build.store.landed(partition, stage) is None:
                    build.store.land(partition, stage, build.draft(partition, stage, "run"))
                    ran.add(stage)
            build.scheduler.release_partition(partition)
            for table in build.store.landed(partition, "labels").files:
                rows = read_rows(build.store.path(partition, "labels", table))
                tables.setdefault((partition.domain, table), []).extend(rows)
        return Built(ran, tables, content_of(build))
