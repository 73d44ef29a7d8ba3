"""Reads a domain's tasks or traces, and chooses the grader and the team that its recipe leaves out."""

from dataclasses import dataclass, field
from pathlib import Path

from misstep.graders.defaults import default_grader, doubt_about_exact
from misstep.recipe.domains import DomainSpec
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.recipe import Recipe
from misstep.recipe.tasks import GraderSpec
from misstep.recipe.teams import TeamSpec, expand_team
from misstep.tasks.source import TaskSet, defaults_for, load_tasks
from misstep.traces.imported import Imported

WORKSPACE_STEPS = 400


@dataclass
class Source:
    spec: DomainSpec
    tasks: TaskSet
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_source(name: str, recipe: Recipe, folder: Path) -> Source:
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
    found = Source(spec, load_tasks(spec.tasks, folder, recipe.seed, spec.needs_answers, by_letter))
    sample = found.tasks.sample
    if not (spec.grader or grader):
        grader = default_grader(sample, spec.environment is not None and spec.environment.kind == "sqlite")
        found.findings.append(f"the grader is `{grader}`, chosen from the answers. `grader` names another.")
    found.spec = _filled_in(spec, spec.grader or GraderSpec(name=grader or "exact"), team, recipe.first_model)
    if (spec.grader.name if spec.grader else grader) == "exact" and (doubt := doubt_about_exact(sample)):
        found.warnings.append(doubt)
    return found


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
