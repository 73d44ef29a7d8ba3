"""Locks the output folder and runs the stages, with a pool that works ahead of the assets."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import orjson
from filelock import FileLock, Timeout

from misstep.execution.flow import Flow
from misstep.execution.pool import Pool, remaining_budget
from misstep.execution.progress import Progress
from misstep.execution.waves import Waves
from misstep.labelling.project import Partition, Project
from misstep.labelling.stages import STAGES
from misstep.labelling.stages.base import StageOutput
from misstep.models.usage import Spending
from misstep.records.errors import InputError, MisstepError, suggest
from misstep.records.scrub import Scrubber
from misstep.storage import format_1, format_2, unlisted_prompts
from misstep.storage.drafts import draft_labels, draft_stage, draft_tasks
from misstep.storage.files import write_text
from misstep.storage.folder_secrets import FolderSecrets
from misstep.storage.journal import Journal
from misstep.storage.partitions import NEEDS, Draft, Receipt, Store
from misstep.storage.state import State

# The pool runs this many tasks ahead of the assets, and always at least one partition.
TASKS_AHEAD = 1000


class Build:
    """Builds that share a folder take turns, so they share each model's limit and one local engine.

    One build keeps a server full, so nothing is lost by the wait. The lock dies with its process.
    """

    def __init__(self, project: Project, out: Path, progress: Progress | None = None) -> None:
        self.project, self.out, self.progress = project, out, progress or Progress()
        self.store = Store(project, out)
        self._journal = out / "journal.sqlite"
        self._held = ExitStack()
        self._pool: Pool | None = None
        self._waves: Waves | None = None
        self._queue: dict[Partition, set[str]] = {}
        self._flows: dict[Partition, Flow] = {}
        self._started_tasks = 0

    @cached_property
    def secrets(self) -> FolderSecrets:
        """Read at the first use, when the folder is locked."""
        return FolderSecrets(self.out, self.project.recipe.key_variables)

    @property
    def scrub(self) -> Scrubber:
        return self.secrets.scrub

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Takes the folder's turn. Unlike entering the build, it needs no room on the disk."""
        lock = FileLock(self.out / ".lock", thread_local=False)
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            self.progress.say(f"Waiting for another build in {self.out}")
            lock.acquire(poll_interval=0.2)
        except OSError as error:
            raise InputError(f"Cannot use {self.out} as the output folder: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def __enter__(self) -> Self:
        self._held.enter_context(self.lock())
        # What is said goes to the terminal, or to Dagster's event log.
        say = self.progress.say
        self.progress.say = lambda message: say(self.scrub.without_keys(message))
        try:
            with self.secrets.checking_stored_work(self.progress.say):
                self._upgrade()
        except BaseException:
            self._held.close()
            raise
        if self.project.set_aside:
            lines = [self.scrub(json.dumps(asdict(record))) + "\n" for record in self.project.set_aside]
            write_text(self.out / "set_aside.jsonl", "".join(lines))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self.scrub.hide_in(error)
        self._held.close()

    def work_ahead(self, partitions: Iterable[Partition], stages: Collection[str] = tuple(STAGES)) -> None:
        """Check the models and start on these partitions, if any of these stages has work in them."""
        for partition in partitions:
            if partition in self._queue or partition in self._flows:
                continue
            if due := (STAGES.keys() & stages) - self.store.settled(partition).keys():
                self._queue[partition] = due
                self.progress.total += (size := len(self.project.tasks_of(partition)))
                self.progress.done.update({stage: 0 if stage in due else size for stage in STAGES})
        self._start_flows()

    def landed(self, partition: Partition, stage: str) -> Receipt | None:
        """The stage's receipt, if there is no reason to work it out again."""
        current = self.store.survey(partition)
        if missing := [need for need in NEEDS[stage] if need not in current]:
            raise MisstepError(f"{partition}: materialise {', '.join(missing)} before {stage}.")
        receipt = current.get(stage)
        if receipt is None or receipt.retry:
            return None
        return receipt

    def draft(self, partition: Partition, stage: str, run_id: str) -> Draft:
        if stage == "tasks":
            self.secrets.watch([orjson.dumps(self.project.tasks_of(partition))])
            return draft_tasks(self.store, partition)
        if stage == "labels":
            return draft_labels(self.store, partition, self.scrub, run_id)
        with closing(Journal(self._journal)) as journal:
            outputs = self._take(partition, stage, journal)
            if stage == "rollouts" and partition.batch == 0:
                outputs = _checking_roles(self.project, partition.domain, outputs)
            draft = draft_stage(self.store, partition, stage, outputs, self.scrub)
        began, ended = flow.times.get(stage, (0, 0)) if (flow := self._flows.get(partition)) else (0, 0)
        return replace(draft, seconds=round(ended - began, 1))

    def forget(self, domain: str) -> None:
        """Remove a domain's runs, replays and votes, so that the next build makes them afresh."""
        project, stored = self.project, self.store.stored(domain)
        tasks = [task for each in self.store.begun(domain) for task in project.tasks_of(each)]
        if not project.tasks[domain].endless:
            tasks = list(project.tasks[domain].tasks)
        with closing(Journal(self._journal)) as journal:
            journal.forget(domain, (project.scope(domain, s, task).name for task in tasks for s in STAGES))
        for partition in stored:
            self.store.discard(partition)
        unlisted_prompts.forget(self.out, domain)
        State.update(self.out, earlier=[each for each in State.read(self.out).earlier if each != domain])

    def remove_old_snapshots(self) -> None:
        """Those of a domain's earlier code, once no partition holds runs that might be of that code."""
        store = self.store
        with closing(Journal(self._journal)) as journal:
            for domain in self.project.recipe.domains:
                with_runs = [p for p in store.stored(domain) if store.path(p, "rollouts", "runs").exists()]
                batches = self.project.batches(domain)
                if all(p.batch < batches and "labels" in store.survey(p) for p in with_runs):
                    journal.remove_blobs(domain, but_of=self.project.blob_owner(domain))

    def start_models(self) -> Pool:
        """Checks the models, once. Ray and the engines come up with the first job."""
        if self._pool is None:
            recipe, folder = self.project.recipe.with_marks(self.secrets.marks), self.project.folder
            self._pool = Pool(recipe, folder, self._journal, self.progress, watch=self.secrets.watch)
            self._held.callback(self.stop_models)
            self._pool.start()
        return self._pool

    def release_partition(self, partition: Partition) -> None:
        """The assets are done with this partition, so the pool may run further ahead."""
        self._queue.pop(partition, None)
        self._flows.pop(partition, None)
        self._start_flows()

    def spending(self) -> Spending:
        with closing(Journal(self._journal)) as journal:
            return journal.spending()

    def calls_of_partitions(self) -> int:
        """Those that the labelled partitions were charged for."""
        with closing(Journal(self._journal)) as journal:
            spent = (journal.spending_on(str(partition)) for partition in self.store.labelled())
            return sum(usage.calls for each in spent for usage in each.values())

    def adaptations(self) -> dict[str, list[str]]:
        found = State.read(self.out).adaptations | self.progress.adaptations
        return {name: found[name] for name in self.project.recipe.used_models if found.get(name)}

    def budget_spent(self) -> bool:
        if not self._journal.exists():
            return False
        with closing(Journal(self._journal)) as journal:
            return remaining_budget(self.project.recipe, journal).spent

    def stop_models(self) -> None:
        """Frees the engines' memory, and leaves the journal complete."""
        if self._pool:
            self._pool.close()
            State.update(self.out, adaptations=self.adaptations())
        self._pool, self._waves, self._queue, self._flows = None, None, {}, {}

    def _upgrade(self) -> None:
        if due := format_1.to_upgrade(self.store):
            for partition in (each for each in due if each.domain in self.project.earlier):
                format_1.check_judged_traces(self.store, partition)
            State.update(self.out, earlier=sorted(format_1.earlier_domains(self.out)))
            self.progress.say(f"Upgrading {self.out} to format 2, with no model call")
            with closing(Journal(self._journal)) as journal:
                for partition in due:
                    format_1.upgrade(self.store, partition, journal, self.scrub)
        for domain in self.project.recipe.domains:
            if format_2.is_due(self.store, domain):
                for partition in self.store.begun(domain):
                    format_2.upgrade(self.store, partition)

    def _take(self, partition: Partition, stage: str, journal: Journal) -> Iterator[StageOutput]:
        if not self.project.tasks_of(partition):
            return iter(())
        self.work_ahead([partition], [stage])
        if partition in self._queue:
            self._start_flow(partition)
        flow = self._flows[partition]
        self.start_models().wait(flow.done[stage])
        return flow.outputs(stage, journal)

    def _start_flows(self) -> None:
        most = max(TASKS_AHEAD // self.project.recipe.batch_size, 1) + 1
        for partition in list(self._queue)[: max(most - len(self._flows), 0)]:
            if self.project.tasks_of(partition):
                self._start_flow(partition)

    def _start_flow(self, partition: Partition) -> None:
        pool = self.start_models()
        self._waves = self._waves or Waves(self.project, lambda: pool.journal)
        stages, tasks = self._queue.pop(partition), self.project.tasks_of(partition)
        needed = {need for stage in stages for need in STAGES[stage].needs} - stages
        if missing := needed - self.store.survey(partition).keys():
            raise MisstepError(f"{partition}: materialise {', '.join(sorted(missing))} first.")
        flow = self._flows[partition] = Flow(pool, self._waves, self.project, partition, self.progress)
        flow.start(stages, self.store.outputs(partition, needed, tasks), self._started_tasks)
        self._started_tasks += len(tasks)
        pool.wait_for_ray(flow.done.values())


def _checking_roles(project: Project, domain: str, outputs: Iterable[StageOutput]) -> Iterator[StageOutput]:
    """A user's system names its agents only as it runs. A misspelt role would get its user blamed."""
    spec, speakers = project.recipe.domains[domain], set()
    for output in outputs:
        speakers |= {e.agent for run in output.runs if not run.error for e in run.tape if e.by_model}
        yield output
    for name in sorted(spec.roles.keys() - speakers) if spec.has_own_agents and speakers else ():
        raise InputError(
            f"domains.{domain}.roles: no agent named {name!r} spoke in any run of the first batch. "
            + suggest(name, sorted(speakers))
        )
