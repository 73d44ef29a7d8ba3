"""A recipe made ready to build: defaults filled in, tasks read, and everything it names checked."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from misstep.environments.workspace.files import Reader
from misstep.labelling.inject.fault import Fault, load_fault
from misstep.labelling.job import RecipeDomain
from misstep.labelling.sources import Source, read_source
from misstep.labelling.stages import LABELS_VERSION, STAGES
from misstep.labelling.stages.base import Inputs, identities
from misstep.labelling.tracer import check_tracer
from misstep.models.journalling import Scope
from misstep.recipe.dependencies import code_digest, code_warnings, command_digest, files_digest
from misstep.recipe.domains import DomainSpec
from misstep.recipe.load import load_recipe, recipe_from
from misstep.recipe.recipe import Recipe
from misstep.recipe.review import read_decisions
from misstep.recipe.user_code import is_reference, search_in
from misstep.records import Task
from misstep.records.errors import InputError, suggest
from misstep.records.ids import digest
from misstep.tasks.source import TaskSet
from misstep.traces import Rejected
from misstep.traces.imported import share_splits


@dataclass(frozen=True, order=True, slots=True)
class Partition:
    domain: str
    batch: int

    @property
    def batch_key(self) -> str:
        return f"{self.batch:05d}"

    def __str__(self) -> str:
        return f"{self.domain}/{self.batch_key}"


@dataclass(frozen=True)
class Project:
    """A recipe with its tasks, and the versions that say which stored work is still of use."""

    recipe: Recipe
    """Names every domain's grader and team, and every fault as `module:function`."""
    path: Path | None
    """None for a recipe that was given as a dict."""
    folder: Path
    tasks: Mapping[str, TaskSet]
    code: Mapping[str, str]
    """By domain: changes with all that decides how its episodes go, but for its models."""
    faults: Mapping[str, str]
    """By domain: changes with the user's own faults."""
    set_aside: Sequence[Rejected] = ()
    notes: Sequence[str] = ()
    """Warnings about this machine, and about the graders."""
    findings: Sequence[str] = ()
    """What was read and what was chosen, where the recipe did not say."""
    earlier: Collection[str] = ()
    """The domains that format 1 built, and that keep its defaults."""
    _versions: dict[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def load(
        cls, source: Path | dict[str, Any], catalogue: Mapping[str, Fault], earlier: Collection[str] = ()
    ) -> Self:
        """A dict's paths and modules are found in the working folder."""
        if isinstance(source, dict):
            recipe, file, path = recipe_from(source), None, "The recipe"
        else:
            recipe, file, path = load_recipe(source), source.resolve(), str(source)
        folder = file.parent if file else Path.cwd()
        search_in(folder)
        sources: dict[str, Source] = {}
        for name, spec in recipe.domains.items():
            with _at(path, f"domains.{name}.{'tasks' if spec.tasks else 'traces'}"):
                sources[name] = read_source(name, recipe, folder)
        tasks, domains = {n: s.tasks for n, s in sources.items()}, {n: s.spec for n, s in sources.items()}
        share_splits(imported := [each.traces for each in tasks.values() if each.traces])
        set_aside = [record for each in imported for record in each.rejected]
        findings = [f"{name}: {line}" for name, each in sources.items() for line in each.findings]
        with _at(path, "inject.faults"):
            inject = recipe.inject.model_copy(update={"faults": _references(recipe.inject.faults, catalogue)})
        for name, spec in domains.items():
            every = spec.in_workspace and "all" in (
                ("all",) if recipe.inject.faults is None else recipe.inject.faults
            )
            with _at(path, f"domains.{name}.faults"):
                terminal = [each.name for each in catalogue.values() if every and each.family == "terminal"]
                own = [
                    each
                    for each in _references([*spec.faults, *terminal], catalogue)
                    if each not in (inject.faults or ())
                ]
                domains[name] = spec.model_copy(update={"faults": tuple(own)})
        recipe = recipe.model_copy(update={"domains": domains, "inject": inject})
        if recipe.review:
            with _at(path, "review"):
                recipe = recipe.with_decisions(read_decisions(recipe.review, folder))
        if recipe.replay.tracer:
            with _at(path, "replay.tracer"):
                check_tracer(folder / Path(recipe.replay.tracer).expanduser())
        code, notes = (
            {},
            [f"domains.{name}: {line}" for name, each in sources.items() for line in each.warnings],
        )
        for name, spec in domains.items():
            with _at(path, f"domains.{name}"):
                if spec.tasks:
                    notes += [
                        f"domains.{name}: {note}"
                        for note in RecipeDomain(name, recipe, folder).check(tasks[name].sample)
                    ]
            code[name] = code_of(spec, folder, path, name)
        bundled = {fault.reference for fault in catalogue.values()}
        faults = {
            name: code_digest([f for f in recipe.faults_of(name) if f not in bundled], folder)
            for name in domains
        }
        return cls(recipe, file, folder, tasks, code, faults, set_aside, notes, findings, earlier)

    @property
    def warnings(self) -> list[str]:
        found = [*self.notes, *(warning for tasks in self.tasks.values() for warning in tasks.warnings)]
        players = set().union(*map(self.recipe.agent_models, self.recipe.domains))
        found += [
            f"models.{name} has temperature 0, so its replays cannot differ, and prove nothing. Raise it."
            for name in sorted(players)
            if self.recipe.models[name].temperature == 0
        ]
        for name, spec in self.recipe.domains.items():
            found += [f"domains.{name}: {warning}" for warning in code_warnings(spec, self.folder)]
        return found

    def scope(self, domain: str, stage: str, task: Task) -> Scope:
        name = digest(domain, task.id, STAGES[stage].journal_scope or stage)
        return Scope(name, self.code[domain], self.stage_version(domain, "episodes"), self.blob_owner(domain))

    def blob_owner(self, domain: str) -> str:
        return f"{domain}/{self.code[domain]}"

    def stage_version(self, domain: str, stage: str) -> str:
        """Changes with all that decides a stage's records, but for its inputs."""
        if (domain, stage) not in self._versions:
            parts = [self.decided_by(domain, stage), *self.also_decided_by(domain, stage)]
            self._versions[domain, stage] = digest(*parts)
        return self._versions[domain, stage]

    def result_key(self, domain: str, stage: str, task: Task, inputs: Inputs) -> str:
        """Names one stage's records for one task, whichever batch the task is in."""
        needed = [inputs[need].fingerprint for need in STAGES[stage].needs]
        return digest(self.stage_version(domain, stage), task, needed)

    def also_decided_by(self, domain: str, name: str) -> list[object]:
        """What only some recipes have. The others' versions do not hold it."""
        found: list[object] = []
        if name == "repairs" and self.recipe.replay.effort != "default":
            found.append(self.recipe.replay.effort)
        plays = name == "episodes" or (name in STAGES and STAGES[name].plays)
        if plays and len(self.recipe.rollout_models(domain)) > 1 and self.recipe.routing(domain):
            found.append(self.recipe.routing(domain))
        return found

    def decided_by(self, domain: str, name: str) -> object:
        recipe = self.recipe
        if name == "episodes":
            return self.code[domain], identities(recipe, recipe.rollout_models(domain))
        if name == "labels":
            return LABELS_VERSION, recipe.quorum
        stage = STAGES[name]
        episodes = stage.plays and digest(self.decided_by(domain, "episodes"))
        return (
            stage.version,
            stage.settings(recipe, domain),
            episodes,
            name == "injections" and self.faults[domain],
        )

    def batches(self, domain: str) -> int:
        return -(-len(self.tasks[domain].tasks) // self.recipe.batch_size)

    def tasks_of(self, partition: Partition) -> Sequence[Task]:
        start = partition.batch * self.recipe.batch_size
        return self.tasks[partition.domain].tasks[start : start + self.recipe.batch_size]


@contextmanager
def _at(path: str, key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {key}: {error}") from error


def code_of(spec: DomainSpec, folder: Path, path: str, name: str) -> str:
    """Changes with all that decides how the domain's episodes go, but for its models."""
    with _at(path, f"domains.{name}"):
        files = _workspace_files(spec, folder)
    with _at(path, f"domains.{name}.depends_on"):
        code = _code_version(spec, folder)
    code = digest(code, files) if files else code
    with _at(path, f"domains.{name}.command"):
        return digest(code, command_digest(spec.command, folder)) if spec.command else code


def _code_version(spec: DomainSpec, folder: Path) -> str:
    """A file counts by its content, and not by its path."""
    unplayed = {"tasks", "traces", "rollouts", "parallel", "timeout", "depends_on", "faults"}
    played = spec.model_dump(exclude=unplayed, exclude_defaults=True)
    for key in ("path", "mounts", "overlay"):
        played.get("environment", {}).pop(key, None)
    files, path = [*spec.depends_on], spec.environment.path if spec.environment else None
    if path and not spec.in_workspace:
        files.append(path)
    return digest(played, code_digest(spec.own_code, folder), files_digest(files, folder))


def _workspace_files(spec: DomainSpec, folder: Path) -> str | None:
    """All that a workspace is given counts: hidden files, links and the right to execute too."""
    if not (spec.in_workspace and spec.environment and spec.environment.path):
        return None
    path = folder / Path(spec.environment.path).expanduser()
    if folder.resolve().is_relative_to(path.resolve()):
        raise InputError(f"environment.path: {path} holds the recipe. Name a folder below it.")
    try:
        tree = Reader(path).read(lambda name, block: None)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None
    return digest([ascii((p, kind, mode & 0o100, data)) for p, (kind, mode, _, data) in sorted(tree.items())])


def _references(names: Sequence[str] | None, catalogue: Mapping[str, Fault]) -> tuple[str, ...]:
    """A name is a bundled fault, a family of them, `all`, or the user's `module:function`."""
    chosen: dict[str, str] = {}
    for name in ("all",) if names is None else names:
        if is_reference(name):
            found = {load_fault(name).name: name}
        else:
            # The terminal faults are added to each workspace's domain, and to no other.
            found = {
                f.name: f.reference
                for f in catalogue.values()
                if name in (f.name, f.family) or (name == "all" and f.family != "terminal")
            }
        if not found:
            known = [*catalogue, "all", *sorted({fault.family for fault in catalogue.values()})]
            raise InputError(f"there is no fault {name!r}. {suggest(name, known)}")
        for own_name, reference in found.items():
            if chosen.setdefault(own_name, reference) != reference:
                raise InputError(f"two faults are named {own_name!r}. Rename yours.")
    return tuple(reference for _, reference in sorted(chosen.items()))
