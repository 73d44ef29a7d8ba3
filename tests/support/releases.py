"""Real releases from the scripted model: the product's stages, in this process, without Ray or Dagster."""

import asyncio
from contextlib import AsyncExitStack, closing

from misstep.execution.build import Build
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.labelling.project import Partition
from misstep.labelling.stages import STAGES
from misstep.models.caller import Caller, Model, Models
from misstep.models.journalling import JournalBatch
from misstep.models.preflight import api_key
from misstep.models.slots import Slots
from misstep.pipelines.projects import load_project
from misstep.release.assemble import assemble, promote
from misstep.storage.drafts import draft_stage
from misstep.storage.journal import Journal
from support import sums
from support.cli import misstep, write_recipe
from support.endpoints import connected
from support.runner import ScriptedEngine, all_stages
from support.server import ScriptedServer

NO_SERVER = "http://127.0.0.1:1/v1"


def scripted_release(folder, tasks=30, script=sums.script, url=NO_SERVER, **recipe):
    """`recipe` goes to `write_recipe`. The release is promoted without being validated."""
    return release_of(write_recipe(folder, url, tasks, **recipe), folder / "out", script)


def release_of(recipe_path, out, script=sums.script):
    """With no `script`, the models are the recipe's own servers."""
    project = load_project(recipe_path)
    with Build(project, out) as build:
        for domain in project.recipe.domains:
            for batch in range(project.batches(domain)):
                _land(build, Partition(domain, batch), script)
        return promote(assemble(build), out)


def _land(build, partition, script):
    if "labels" in build.store.settled(partition):
        return
    recipe = build.project.recipe
    domain = RecipeDomain(partition.domain, recipe, build.project.folder)

    models = Models({})

    async def play():
        async with AsyncExitStack() as held:
            for name, spec in recipe.models.items():
                models.by_name[name] = (
                    Model(spec, ScriptedEngine(script), Slots(64))
                    if script
                    else await held.enter_async_context(connected(spec, api_key(name, spec), name=name))
                )
            return [
                await all_stages(RecipeRunner(domain, task, Caller(models)))
                for task in build.project.tasks_of(partition)
            ]

    done = asyncio.run(play())
    with closing(Journal(build.store.journal)) as journal:
        journal.write(JournalBatch(branches=models.outbox.batch.branches))
    build.store.land(partition, "tasks", build.draft(partition, "tasks", "run"))
    for name in STAGES:
        outputs = (each[name] for each in done)
        build.store.land(partition, name, draft_stage(build.store, partition, name, outputs, build.scrub))
    build.store.land(partition, "labels", build.draft(partition, "labels", "run"))


def undisturbed_release(folder, tasks, **recipe):
    """From a whole build. Unlike `scripted_release`, its later tasks learn from the first eight."""
    with ScriptedServer(sums.script) as server:
        misstep("build", write_recipe(folder, server.url, tasks, **recipe), "--out", folder / "out")
    return folder / "out" / "latest"
