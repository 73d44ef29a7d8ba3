"""What runs jobs, whether in this process or on Ray."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from misstep.labelling.job import RecipeRunner
from misstep.models.caller import Budget
from misstep.models.journalling import Scope
from misstep.recipe.models import ModelSpec
from misstep.recipe.recipe import Recipe
from misstep.records import Task
from misstep.records.errors import MisstepError
from misstep.records.pickling import ByFields

if TYPE_CHECKING:  # A worker never opens the journal.
    from misstep.storage.journal import Journal

Blobs = dict[str, bytes | None]
ReadBlobs = Callable[[list[str]], Blobs]


@dataclass(frozen=True, slots=True)
class Job(ByFields):
    work: Callable[[RecipeRunner, Any], Awaitable[Any]]
    stage: str
    domain: str
    task: Task
    inputs: Any
    scope: Scope
    priority: int
    variant: int = 0
    """Which of the executor's recipes it runs under."""


@dataclass(frozen=True, slots=True)
class Variant:
    """A recipe and its folder.

    An executor's variants share the first one's budget. Each may fill a model's limit, so their jobs must
    take turns.
    """

    recipe: Recipe
    folder: Path

    @property
    def specs(self) -> dict[str, ModelSpec]:
        return {name: self.recipe.models[name] for name in self.recipe.used_models}

    @property
    def limits(self) -> dict[str, int]:
        return {name: spec.concurrency for name, spec in self.specs.items()}


class JobKilled(MisstepError):
    """One job, run by itself, ended its worker or blocked it."""


class Executor(Protocol):
    """`check` is called first, outside any event loop. The other methods share one loop."""

    @property
    def slots(self) -> int:
        """How many model calls can be made at once."""

    def check(self) -> None:
        """Checks the models, and fetches their files."""

    async def start(self, journal: "Journal") -> None:
        """Imports and connects to whatever the executor needs."""

    async def serve(self) -> None:
        """Starts the engines and writes the journal, until it is cancelled or must stop the work."""

    async def run(self, job: Job) -> Any:
        """The job's result, once all that the job made is in the journal."""

    async def finish(self) -> None:
        """Ends the running jobs, and journals their last replies. `serve` is still running."""

    async def close(self) -> None:
        """Stops the engines and frees all the rest."""


def remaining_budget(recipe: Recipe, journal: "Journal") -> Budget:
    left = Budget(recipe.budget.tokens or math.inf, recipe.budget.money or math.inf)
    for (model, _), usage in journal.spending().items():
        left.charge(recipe.models.get(model), usage)
    return left


def read_blobs(journal: "Journal", snapshots: ReadBlobs | None, names: list[str]) -> Blobs:
    """From the journal, or else from a release's snapshots."""
    found = journal.blobs(names)
    if snapshots:
        found |= snapshots([name for name in names if found[name] is None])
    return found
