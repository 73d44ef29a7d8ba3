"""Finds the recipe that a release was built with, and checks that a new one fits the release."""

import multiprocessing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from misstep.analysis.retest.situations import Situation
from misstep.execution.adhoc_jobs import only_agents
from misstep.labelling.fingerprint import code_of
from misstep.labelling.project import Project
from misstep.recipe.dependencies import lies_in
from misstep.recipe.domains import DomainSpec
from misstep.recipe.recipe import Recipe
from misstep.recipe.user_code import work_in
from misstep.records.errors import InputError
from misstep.records.ids import digest
from misstep.records.marks import Marks
from misstep.records.scrub import Scrubber
from misstep.release.release import Release
from misstep.release.rerun import recipe_beside, stored_models
from misstep.storage.format_1 import TOLERANCE

Load = Callable[[Path], Project]
_LISTED = 8
_SEARCHED = 1_000_000
"""Tasks of a generator that has no end."""
_KEEP_A_COPY = (
    "A retest runs the old code too. Keep a copy of the folder as it was, as with "
    "`git worktree add ../before`, and pass its recipe: --old ../before/recipe.yaml."
)


@dataclass(frozen=True, slots=True)
class Arm:
    """One recipe's agents, ready to be run."""

    recipe: Recipe
    folder: Path
    code: Mapping[str, str]
    source: str

    @classmethod
    def of(cls, project: Project, domains: Collection[str]) -> "Arm":
        if lacking := sorted(
            n for n in domains if n not in project.tasks or not project.recipe.domains[n].tasks
        ):
            raise InputError(
                f"{project.path} does not fit the release: it runs no domain named {lacking[0]}."
            )
        recipe = only_agents(project.recipe, {name: project.recipe.domains[name] for name in domains})
        return cls(recipe, project.folder, {name: project.code[name] for name in domains}, str(project.path))

    def with_marks(self, marks: Marks) -> "Arm":
        return replace(self, recipe=self.recipe.with_marks(marks))

    @property
    def version(self) -> str:
        models = {name: self.recipe.models[name].identity for name in self.recipe.used_models}
        return digest(sorted(self.code.items()), models)


def old_arm(release: Release, new: Arm, given: Path | None, load: Load) -> Arm:
    """From `given`; else from the manifest and the new recipe's folder; else from the last build's recipe."""
    domains, stored = list(new.code), release.manifest.code
    if given:
        return _apart(load, given, domains)
    try:
        return _from_manifest(release, new)
    except InputError:
        if (last := recipe_beside(release)) and str(last) != new.source and stored:
            arm = _apart(load, last, domains)
            if all(arm.code[name] == stored.get(name) for name in domains):
                return replace(
                    arm, recipe=arm.recipe.model_copy(update={"models": stored_models(release, arm.recipe)})
                )
        raise


def check_fit(old: Arm, new: Arm, project: Project, situations: Iterable[Situation]) -> None:
    """All that can be seen without running anything."""
    found = [
        f"domains.{name}: {problem}"
        for name in new.code
        for problem in _agent_problems(old.recipe.domains[name], new.recipe.domains[name])
    ]
    found += dict.fromkeys(_task_problems(project, situations, new.recipe.scrubber()))
    if old.folder != new.folder and new.recipe.ray.address:
        found.append("ray.address: on a cluster, both recipes must lie in one folder")
    if found:
        more = f"\n  and {len(found) - _LISTED} more" if found[_LISTED:] else ""
        listed = "".join(f"\n  {line}" for line in found[:_LISTED])
        raise InputError(f"{new.source} does not fit the release:{listed}{more}")


def _from_manifest(release: Release, new: Arm) -> Arm:
    """A release may name only modules beside the new recipe, and only if they are the ones that built it."""
    try:
        recipe = Recipe.model_validate(release.manifest.recipe | {"review": None})
    except ValidationError as error:
        raise InputError(
            f"The release's recipe cannot be read: {error.errors()[0]['msg']}. Pass --old."
        ) from None
    domains, code = {}, {}
    for name, mine in new.recipe.domains.items():
        spec = recipe.domains[name]
        # The manifest holds no path of this machine, and no command's arguments.
        local: dict[str, object] = {"tasks": mine.tasks, "command": spec.command and mine.command}
        local["depends_on"] = tuple(
            next((own for own in mine.depends_on if Path(own).name == each), Path(each).name)
            for each in spec.depends_on
        )
        if spec.environment and mine.environment and spec.environment.kind == mine.environment.kind:
            local["environment"] = mine.environment
        elif spec.environment and (spec.environment.path or spec.in_workspace):
            raise InputError(f"domains.{name}: the environment is not that of the release. {_KEEP_A_COPY}")
        domains[name] = spec = spec.model_copy(update=local)
        code[name] = (
            _checked_code(release, name, spec, new) if spec.own_code or spec.command else _settings(spec)
        )
    recipe = recipe.model_copy(
        update={"models": stored_models(release, new.recipe, only_agents(recipe, domains))}
    )
    recipe = only_agents(recipe, domains).with_key_variables(new.recipe.key_variables)
    return Arm(recipe.model_copy(update={"ray": new.recipe.ray}), new.folder, code, "the release's manifest")


def _checked_code(release: Release, name: str, spec: DomainSpec, new: Arm) -> str:
    named = {each.partition(":")[0] for each in new.recipe.domains[name].own_code}
    modules = {each.partition(":")[0] for each in spec.own_code} - named
    if name not in release.manifest.code:
        raise InputError(
            f"domains.{name}: a release of format 1 does not say which code built it. {_KEEP_A_COPY}"
        )
    try:
        present = all(lies_in(module, new.folder) for module in modules)
        code = code_of(spec, new.folder, "the release", name) if present else None
    except InputError:
        code = None
    if code != release.manifest.code[name]:
        raise InputError(
            f"domains.{name}: the code that built the release is not in {new.folder}. {_KEEP_A_COPY}"
        )
    return release.manifest.code[name]


def _settings(spec: DomainSpec) -> str:
    return digest(spec.model_dump(exclude={"tasks"}))


def _apart(load: Load, path: Path, domains: Collection[str]) -> Arm:
    """In a process of its own, since its modules may have the same names as the new recipe's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_loaded, load, path.resolve(), domains).result()


def _loaded(load: Load, path: Path, domains: Collection[str]) -> Arm:
    if path.parent.is_dir():
        work_in(path.parent)
    return Arm.of(load(path), domains)


def _agent_problems(old: DomainSpec, new: DomainSpec) -> Iterator[str]:
    kinds = ["a team" if each.team else "a system" if each.system else "a command" for each in (old, new)]
    graders = [
        each.grader and each.grader.model_dump() | {"name": each.grader.name.split(":")[-1]}
        for each in (old, new)
    ]
    if graders[0] and graders[1] and graders[0]["tolerance"] == TOLERANCE and graders[1]["tolerance"] is None:
        graders[0]["tolerance"] = None
    if graders[0] != graders[1]:
        yield "the grader differs, so a success would not mean the same"
    if kinds[0] != kinds[1]:
        yield f"the agents were {kinds[0]}, and are now {kinds[1]}"
    if old.in_workspace != new.in_workspace:
        yield "only one of the two recipes runs in a workspace"
    if not (old.team and new.team):
        return
    before, after = ([agent.name for agent in team.agents] for team in (old.team, new.team))
    if old.team.topology != new.team.topology and {old.team.topology, new.team.topology} != {
        "single",
        "chain",
    }:
        yield f"the topology was {old.team.topology}, and is now {new.team.topology}"
    # An agent that is added at the end of a chain speaks after every step of the tape.
    if before != (after[: len(before)] if new.team.topology == "chain" else after):
        yield f"the agents were {', '.join(before)}, and are now {', '.join(after)}"


def _task_problems(project: Project, situations: Iterable[Situation], scrub: Scrubber) -> Iterator[str]:
    wanted = [*situations]
    for domain in sorted({each.domain for each in wanted}):
        released = {each.task.id: each.task for each in wanted if each.domain == domain}
        own = project.tasks[domain]
        for task in own.tasks[: _SEARCHED if own.endless else None]:
            if (old := released.pop(scrub(task.id), None)) is not None:
                parts = {
                    "question": "question",
                    "answer": "answer",
                    "context": "context or files",
                    "hidden": "tests",
                }
                for name in parts:
                    if scrub(getattr(task, name)) != scrub(getattr(old, name)):
                        yield f"domains.{domain}: task {task.id[:60]!r} has another {parts[name]}"
            if not released:
                break
        yield from (f"domains.{domain}: there is no task {name[:60]!r}" for name in released)
