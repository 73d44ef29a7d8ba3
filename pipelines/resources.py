"""The resource that gives a Dagster run its build."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from misstep.execution.build import Build
from misstep.execution.gc_settings import collect_less_often
from misstep.execution.progress import Progress
from misstep.pipelines.instance import process_tags
from misstep.pipelines.projects import load_project
from misstep.records.errors import hiding_keys
from misstep.storage import unlisted_prompts
from misstep.storage.state import State

CANCEL_POLL_SECONDS = 3.0


def build_resource(recipe: Path, out: Path, held: Build | None = None) -> dg.ResourceDefinition:
    """Each run reads the recipe afresh, so an edit needs no reload. The runs of one command share `held`."""

    @dg.resource(description=f"The recipe {recipe.name}, its models and its output folder.")
    def build(context: dg.InitResourceContext) -> Iterator[Build]:
        assert context.instance and context.log
        if held and context.run:
            with _stopping_on_cancel(context.instance, context.run.run_id):
                yield held
            return
        if context.run:
            context.instance.add_run_tags(context.run.run_id, process_tags())
        collect_less_often()
        with hiding_keys():
            project = load_project(recipe, out)
        with Build(project, out, Progress(context.log.info)) as own:
            unlisted_prompts.check(own.store, out)
            State.note_build(out, recipe)
            yield own

    return build


@contextmanager
def _stopping_on_cancel(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Dagster's launcher interrupts only the processes that it started. For others it sets the status."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(CANCEL_POLL_SECONDS):
            run = instance.get_run_by_id(run_id)
            if run and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):
                _thread.interrupt_main(signal.SIGTERM)
                return

    threading.Thread(target=watch, name="misstep-cancel", daemon=True).start()
    try:
        yield
    finally:
        over.set()
