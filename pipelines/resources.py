"""The resource that gives a Dagster run its build."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from pydantic import Field

from misstep.execution.build import Build
from misstep.execution.gc_settings import collect_less_often
from misstep.execution.progress import Progress
from misstep.labelling.project import Project
from misstep.pipelines.instance import process_tags
from misstep.pipelines.projects import load_project, recipe_file
from misstep.recipe.user_code import put_before
from misstep.records.errors import hiding_keys
from misstep.storage import unlisted_prompts
from misstep.storage.location import out_folder
from misstep.storage.state import State

CANCEL_POLL_SECONDS = 3.0
# One code server may hold several recipes, and evaluates their sensors in threads.
_ONE_RECIPE_AT_A_TIME = threading.Lock()
_recipe_folders: set[Path] = set()


class BuildResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """A recipe and its output folder. Each run reads the recipe afresh, so an edit needs no reload."""

    recipe: str = Field(description="The recipe's file, or the name of a bundled one.")
    out: str = Field(description="The output folder: a path, or a URL such as s3://bucket/misstep.")

    @contextmanager
    def open(self, context: dg.AssetExecutionContext) -> Iterator[Build]:
        context.instance.add_run_tags(context.run.run_id, process_tags())
        collect_less_often()
        with _ONE_RECIPE_AT_A_TIME:
            project = self._project()
        with Build(project, out_folder(self.out), Progress(context.log.info)) as build:
            unlisted_prompts.check(build.store, build.out)
            State.note_build(build.out, project.path)
            yield build

    @contextmanager
    def reading(self) -> Iterator[Build]:
        """For schedules and sensors: a build that only reads the folder."""
        resolved = self.process_config_and_initialize()
        with _ONE_RECIPE_AT_A_TIME:
            yield Build(resolved._project(), out_folder(resolved.out))

    def _project(self) -> Project:
        folder = recipe_file(self.recipe).resolve().parent
        for other in _recipe_folders - {folder}:
            put_before(folder, other)
        _recipe_folders.add(folder)
        with hiding_keys():
            return load_project(Path(self.recipe), out_folder(self.out))


@dataclass(frozen=True)
class OpenBuild:
    """The resource of the command line, whose runs share one build and its engines."""

    build: Build

    @contextmanager
    def open(self, context: dg.AssetExecutionContext) -> Iterator[Build]:
        """Dagster's launcher interrupts only the processes that it started. For others it sets the status."""
        over = threading.Event()
        instance, run_id = context.instance, context.run.run_id

        def stop_on_cancel() -> None:
            while not over.wait(CANCEL_POLL_SECONDS):
                run = instance.get_run_by_id(run_id)
                if run and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):
                    _thread.interrupt_main(signal.SIGTERM)
                    return

        threading.Thread(target=stop_on_cancel, name="misstep-cancel", daemon=True).start()
        try:
            yield self.build
        finally:
            over.set()
