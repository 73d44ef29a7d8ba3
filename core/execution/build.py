"""One run on an output folder: it drafts each stage of each partition, for the assets to check and land."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import orjson

from misstep.execution.executor import remaining_budget
from misstep.execution.progress import Progress
from misstep.execution.scheduler import Scheduler
from misstep.labelling.project import Partition, Project
from misstep.labelling.stages.base import StageOutput
from misstep.models.usage import Spending
from misstep.records.errors import InputError, suggest
from misstep.records.scrub import Scrubber
from misstep.storage import mirror
from misstep.storage.drafts import draft_labels, draft_stage, draft_tasks
from misstep.storage.files import write_text
from misstep.storage.folder_secrets import FolderSecrets
from misstep.storage.journal import Journal
from misstep.storage.lock import EVERYTHING, PARTITIONS
from misstep.storage.migrate.choices import to_choose
from misstep.storage.migrate.folder import is_due, migrate
from misstep.storage.migrate.secrets import mark_earlier_secrets
from misstep.storage.packer import Packer
from misstep.storage.partitions import Draft, Store
from misstep.storage.state import State


class Build:
    """Entering it migrates the folder if need be. Until then it only reads.

    Several can be entered at once. Take `alone` before `holding`, or two runs may wait for each other.
    """

    def __init__(
        self, project: Project, out: Path, progress: Progress | None = None, redo: Collection[str] = ()
    ) -> None:
        """`redo` has the domains whose stored work the user has asked to drop."""
        self.project, self.out, self.progress = project, out, progress or Progress()
        self.store = Store(project, out, self._say)
        self._held, self._redo = ExitStack(), redo
        mirror.pull(out)

    @cached_property
    def secrets(self) -> FolderSecrets:
        return FolderSecrets(self.out, self.project.recipe.key_variables)

    @property
    def scrub(self) -> Scrubber:
        return self.secrets.scrub

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.store, self.secrets, self.progress)

    def __enter__(self) -> Self:
        with ExitStack() as held:
            # What is said goes to the terminal, or to Dagster's event log.
            say = self.progress.say
            self.progress.say = lambda message: say(self.scrub.without_keys(message))
            self._enter(held)
            held.enter_context(mirror.sending(self.out))
            if self.project.set_aside:
                lines = [self.scrub(json.dumps(asdict(record))) + "\n" for record in self.project.set_aside]
                with mirror.editing(self.out, "set_aside.jsonl"):
                    write_text(self.out / "set_aside.jsonl", "".join(lines))
            held.callback(self.scheduler.stop_models)
            self._held = held.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self.scrub.hide_in(error)
        self._held.close()

    @contextmanager
    def holding(self, partitions: Iterable[Partition]) -> Iterator[None]:
        """Keeps other runs from these partitions."""
        with self.store.holding([f"{PARTITIONS}{partition}/" for partition in partitions]):
            self.secrets.refresh()
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Takes turns with the other runs that ask for this. A run may ask again while it has its turn."""
        with self.store.holding(["alone"]):
            self.secrets.refresh()
            yield
            mirror.push_if_written(self.out, "report.html")

    def _enter(self, held: ExitStack) -> None:
        """Leaves the run with a claim in `held`, on a folder that is ready for it."""
        claims = self.store.claims
        while not self._redo:
            with ExitStack() as present:
                present.enter_context(claims.presence())
                if not self._needs_everything():
                    with claims.holding(["preparing"]):
                        self._prepare()
                    held.enter_context(present.pop_all())
                    return
            # Another run may prepare the folder meanwhile, and then keep working in it.
            with claims.holding([EVERYTHING], unless=lambda: not self._needs_everything()) as has_everything:
                if has_everything:
                    mirror.pull(self.out)
                    self._prepare()
                    held.enter_context(claims.presence())
                    return
        held.enter_context(self.store.holding([EVERYTHING]))
        self._prepare()

    def _needs_everything(self) -> bool:
        mirror.pull(self.out)
        self.secrets.refresh()
        return self.secrets.check_is_due or is_due(self.store)

    def _prepare(self) -> None:
        if question := to_choose(self.store, self._redo):
            raise InputError(question)
        mark_earlier_secrets(self.out)
        self.secrets.refresh()
        with self.secrets.checking_stored_work(self.progress.say):
            migrate(self.store, self.secrets, self.progress.say)

    def _say(self, message: str) -> None:
        self.progress.say(message)

    def draft(self, partition: Partition, stage: str, run_id: str) -> Draft:
        if stage == "tasks":
            self.secrets.watch([orjson.dumps(list(self.project.tasks_of(partition)))])
            return draft_tasks(self.store, partition)
        if stage == "labels":
            return draft_labels(self.store, partition, self.scrub, run_id)
        with closing(Journal(self.store.journal)) as journal:
            outputs = self.scheduler.outputs(partition, stage, journal)
            if (
                stage == "rollouts"
                and partition.batch == 0
                and self.project.recipe.domains[partition.domain].roles
            ):
                outputs = _checking_roles(self.project, partition.domain, outputs)
            packer = Packer(journal, stage)
            draft = draft_stage(self.store, partition, stage, packer.noting(outputs), self.scrub)
            packer.pack(draft.path("runs"))
        return replace(draft, seconds=self.scheduler.seconds(partition, stage))

    def spending(self) -> Spending:
        with closing(Journal(self.store.journal)) as journal:
            return journal.spending()

    def calls_of_partitions(self) -> int:
        """The calls that the labelled partitions were charged for."""
        with closing(Journal(self.store.journal)) as journal:
            spent = (journal.spending_on(str(partition)) for partition in self.store.labelled())
            return sum(usage.calls for each in spent for usage in each.values())

    def adaptations(self) -> dict[str, list[str]]:
        found = State.read(self.out).adaptations | self.progress.adaptations
        return {name: found[name] for name in self.project.recipe.used_models if found.get(name)}

    def budget_spent(self) -> bool:
        if not self.store.journal.exists():
            return False
        with closing(Journal(self.store.journal, read_only=True)) as journal:
            return remaining_budget(self.project.recipe, journal).spent


def _checking_roles(project: Project, domain: str, outputs: Iterable[StageOutput]) -> Iterator[StageOutput]:
    """A user's system names its agents only as it runs. A misspelt role would get its user blamed."""
    spec, speakers = project.recipe.domains[domain], set()
    for output in outputs:
        speakers |= {e.agent for run in output.runs if not run.error for e in run.tape if e.by_model}
        yield output
    silent = sorted(spec.roles.keys() - speakers)
    if spec.has_own_agents and speakers and silent:
        raise InputError(
            f"domains.{domain}.roles: no agent named {silent[0]!r} spoke in any run of the first batch. "
            + suggest(silent[0], sorted(speakers))
        )
