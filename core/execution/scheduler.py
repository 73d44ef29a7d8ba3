"""Keeps the models busy with the partitions that the assets will ask for next."""

from collections.abc import Collection, Iterable, Iterator

from misstep.execution.executor import Variant
from misstep.execution.flow import Flow
from misstep.execution.on_ray import OnRay
from misstep.execution.pool import Pool
from misstep.execution.progress import Progress
from misstep.execution.waves import Waves
from misstep.labelling.project import Partition
from misstep.labelling.stages import STAGES
from misstep.labelling.stages.base import StageOutput
from misstep.records.errors import MisstepError
from misstep.storage.folder_secrets import FolderSecrets
from misstep.storage.journal import Journal
from misstep.storage.partitions import Store
from misstep.storage.state import State

# The pool runs this many tasks ahead of the assets, and always at least one partition.
TASKS_AHEAD = 1000


class Scheduler:
    def __init__(self, store: Store, secrets: FolderSecrets, progress: Progress) -> None:
        self._store, self._project, self._secrets, self._progress = store, store.project, secrets, progress
        self._pool: Pool | None = None
        self._waves: Waves | None = None
        self._queue: dict[Partition, set[str]] = {}
        """The stages that are due in each partition that has not begun."""
        self._flows: dict[Partition, Flow] = {}
        self._started_tasks = 0

    def work_ahead(self, partitions: Iterable[Partition], stages: Collection[str] = tuple(STAGES)) -> None:
        """Checks the models and starts on these partitions, if any of these stages has work in them."""
        for partition in partitions:
            if partition in self._queue or partition in self._flows:
                continue
            due = (STAGES.keys() & stages) - self._store.settled(partition).keys()
            if due:
                self._queue[partition] = due
                size = len(self._project.tasks_of(partition))
                self._progress.total += size
                self._progress.done.update({stage: 0 if stage in due else size for stage in STAGES})
        self._start_flows()

    def outputs(self, partition: Partition, stage: str, journal: Journal) -> Iterator[StageOutput]:
        """Waits until the stage is done, and gives each task's records."""
        if not self._project.tasks_of(partition):
            return iter(())
        self.work_ahead([partition], [stage])
        if partition in self._queue:
            self._start_flow(partition)
        flow = self._flows[partition]
        self.start_models().wait(flow.done[stage])
        return flow.outputs(stage, journal)

    def seconds(self, partition: Partition, stage: str) -> float:
        """From the stage's first job to its last."""
        if partition not in self._flows:
            return 0
        began, ended = self._flows[partition].times.get(stage, (0, 0))
        return round(ended - began, 1)

    def release_partition(self, partition: Partition) -> None:
        """The assets are done with this partition, so the pool may run further ahead."""
        self._queue.pop(partition, None)
        self._flows.pop(partition, None)
        self._start_flows()

    def start_models(self) -> Pool:
        """Checks the models, once. Ray and the engines come up with the first job."""
        if self._pool is None:
            recipe, folder = self._project.recipe.with_marks(self._secrets.marks), self._project.folder
            executor = OnRay([Variant(recipe, folder)], self._progress)
            self._pool = Pool(executor, self._store.journal, self._secrets.watch)
            self._pool.start()
        return self._pool

    def stop_models(self) -> None:
        """Frees the engines' memory, and leaves the journal complete."""
        if self._pool:
            self._pool.close()
            known = State.read(self._store.out).adaptations
            State.update(self._store.out, adaptations=known | self._progress.adaptations)
        self._pool, self._waves, self._queue, self._flows = None, None, {}, {}

    def _start_flows(self) -> None:
        most = max(TASKS_AHEAD // self._project.recipe.batch_size, 1) + 1
        for partition in list(self._queue)[: max(most - len(self._flows), 0)]:
            if self._project.tasks_of(partition):
                self._start_flow(partition)

    def _start_flow(self, partition: Partition) -> None:
        pool = self.start_models()
        self._waves = self._waves or Waves(self._project, lambda: pool.journal)
        stages, tasks = self._queue.pop(partition), self._project.tasks_of(partition)
        needed = {need for stage in stages for need in STAGES[stage].needs} - stages
        missing = needed - self._store.survey(partition).keys()
        if missing:
            raise MisstepError(f"{partition}: materialise {', '.join(sorted(missing))} first.")
        flow = self._flows[partition] = Flow(pool, self._waves, self._project, partition, self._progress)
        flow.start(stages, self._store.outputs(partition, needed, tasks), self._started_tasks)
        self._started_tasks += len(tasks)
        pool.wait_for_ray(flow.done.values())
