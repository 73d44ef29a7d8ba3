"""Reads a domain's tasks or traces, and chooses the grader and the team that its recipe leaves out."""

from dataclasses import dataclass, field
from pathlib import Path

from misstep.graders.defaults import default_grader, doubt_about_exact
from misstep.recipe.domains import DomainSpec
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.recipe import Recipe
from misstep.recipe.tasks import GraderSpec
from misstep.recipe.teams import TeamSpec, expand_team
from misstep.records.errors import at_key
from misstep.tasks.source import TaskSet, defaults_for, load_tasks
from misstep.traces.imported import Imported, share_splits

WORKSPACE_STEPS = 400


@dataclass
class Source:
    spec: DomainSpec
    tasks: TaskSet
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    grader_chosen: bool = False
    """Whether the grader was chosen from the answers."""


def read_sources(recipe: Recipe, folder: Path, where: str) -> dict[str, Source]:
    """`where` names the recipe in an error."""
    sources = {}
    for name, spec in recipe.domains.items():
        key = "tasks" if spec.tasks else "traces"
        with at_key(where, f"domains.{name}.{key}"):
            sources[name] = read_source(name, recipe, folder)
    share_splits([source.tasks.traces for source in sources.values() if source.tasks.traces])
    return sources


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
    tasks = load_tasks(spec.tasks, folder, recipe.seed, spec.needs_answers, by_letter)
    usual_grader, usual_team = defaults_for(spec.tasks)
    chosen = not (spec.grader or usual_grader)
    has_sqlite = spec.environment is not None and spec.environment.kind == "sqlite"
    grader = spec.grader or GraderSpec(name=usual_grader or default_grader(tasks.sample, has_sqlite))
    found = Source(_filled_in(spec, grader, usual_team, recipe.first_model), tasks, grader_chosen=chosen)
    if chosen:
        found.findings.append(
            f"the grader is `{grader.name}`, chosen from the answers. `grader` names another."
        )
    if grader.name == "exact" and (doubt := doubt_about_exact(tasks.sample)):
        found.warnings.append(doubt)
    return found


def _filled_in(spec: DomainSpec, grader: GraderSpec, team: str | None, first_model: str) -> DomainSpec:
    if grader.name == "rubric" and grader.model is None:
        grader = grader.model_copy(update={"model": first_model})
    spec = spec.model_copy(update={"grader": grader})
    if not (spec.team or spec.has_own_agents):
        usual = "terminal" if spec.in_workspace else "solo"
        spec = spec.model_copy(update={"team": TeamSpec.model_validate(expand_team(team or usual))})
    if spec.tasks and spec.tasks.harbor and not spec.environment:
        spec = spec.model_copy(update={"environment": EnvironmentSpec(kind="workspace")})
    if spec.in_workspace and "max_steps" not in spec.model_fields_set:
        spec = spec.model_copy(update={"max_steps": WORKSPACE_STEPS})
    return spec
