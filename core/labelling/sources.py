"""Reads a domain's tasks or traces, and chooses the grader and the team that its recipe leaves out."""

from dataclasses import dataclass, field
from pathlib import Path

from misstep.graders.defaults import default_grader, doubt_about_exact, earlier_default
from misstep.recipe.domains import DomainSpec
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.recipe import Recipe
from misstep.recipe.tasks import GraderSpec
from misstep.recipe.teams import TeamSpec, expand_team
from misstep.records.errors import InputError
from misstep.tasks.source import TaskSet, defaults_for, load_tasks
from misstep.traces.imported import Imported

WORKSPACE_STEPS = 400


@dataclass
class Source:
    spec: DomainSpec
    tasks: TaskSet
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_source(name: str, recipe: Recipe, folder: Path, earlier: bool) -> Source:
    """An `earlier` domain keeps the defaults of format 1, so that nothing runs again unasked."""
    spec = recipe.domains[name]
    if spec.traces:
        traces = Imported(spec.traces, folder)
        tasks = TaskSet(
            traces.tasks, False, traces.origin, traces.licence, traces.credit, tuple(traces.warnings), traces
        )
        return Source(spec, tasks, traces.findings())
    assert spec.tasks
    by_letter = spec.grader is None or spec.grader.name == "choice"
    grader, team = defaults_for(spec.tasks)
    as_before = spec.tasks.model_copy(update={"options": spec.tasks.options or False})
    found = Source(
        spec,
        load_tasks(as_before if earlier else spec.tasks, folder, recipe.seed, spec.needs_answers, by_letter),
    )
    sample, redo = found.tasks.sample, f"To change that, which runs it again, pass --redo {name}."
    if (
        earlier
        and spec.tasks.options is None
        and spec.tasks.path
        and _reads_otherwise(found, folder, by_letter)
    ):
        found.warnings.append(
            f"an earlier Misstep built it, so its agents are not shown the file's options. {redo}"
        )
    if not (spec.grader or grader):
        grader = default_grader(sample, spec.environment is not None and spec.environment.kind == "sqlite")
        if earlier and grader != (before := earlier_default(sample)):
            found.warnings.append(
                f"an earlier Misstep built it with the grader {before}, "
                f"and {grader} suits its answers better. {redo}"
            )
            grader = before
        found.findings.append(f"the grader is `{grader}`, chosen from the answers. `grader` names another.")
    found.spec = _filled_in(spec, spec.grader or GraderSpec(name=grader or "exact"), team, recipe.first_model)
    if (spec.grader.name if spec.grader else grader) == "exact" and (doubt := doubt_about_exact(sample)):
        found.warnings.append(doubt)
    return found


def _reads_otherwise(found: Source, folder: Path, by_letter: bool) -> bool:
    assert found.spec.tasks
    try:
        first = found.spec.tasks.model_copy(update={"limit": 1})
        now = load_tasks(first, folder, 0, found.spec.needs_answers, by_letter)
    except InputError:
        return True
    return now.tasks[0].question != found.tasks.tasks[0].question


def _filled_in(spec: DomainSpec, grader: GraderSpec, team: str | None, first_model: str) -> DomainSpec:
    if grader.name == "rubric" and grader.model is None:
        grader = grader.model_copy(update={"model": first_model})
    agents = spec.team
    if not (agents or spec.has_own_agents):
        agents = TeamSpec.model_validate(expand_team(team or ("terminal" if spec.in_workspace else "solo")))
    spec = spec.model_copy(update={"grader": grader, "team": agents})
    if spec.tasks and spec.tasks.harbor and not spec.environment:
        spec = spec.model_copy(update={"environment": EnvironmentSpec(kind="workspace")})
    long = spec.in_workspace and "max_steps" not in spec.model_fields_set
    return spec.model_copy(update={"max_steps": WORKSPACE_STEPS}) if long else spec
