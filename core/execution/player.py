"""Plays one recipe's jobs in the process that holds it. It touches no file of the output folder."""

import asyncio
from collections.abc import Mapping
from typing import Any

from misstep.execution.executor import Job, Variant
from misstep.labelling.inject.fault import load_fault
from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.models.caller import Budget, Caller, Models
from misstep.models.journalling import Outbox
from misstep.models.opening import Access, connect

CLOSE_WITHIN = 10.0
REPORT_EVERY = 0.25
"""The longest that a finished call waits before it is sent to the journal."""


class Player:
    def __init__(
        self, variant: Variant, access: Mapping[str, Access], budget: Budget, outbox: Outbox
    ) -> None:
        recipe = variant.recipe
        for domain in recipe.domains:
            for reference in recipe.faults_of(domain):
                load_fault(reference)
        self.domains = {name: RecipeDomain(name, recipe, variant.folder) for name in recipe.domains}
        models = {name: connect(name, recipe.models[name], each) for name, each in access.items()}
        self.models = Models(models, budget, outbox)
        self._running: set[asyncio.Future[Any]] = set()
        self.stopped = False

    async def run(self, job: Job, journalled: dict[str, bytes]) -> Any:
        caller = Caller(self.models, job.stage, job.scope, journalled, job.priority)
        runner = RecipeRunner(self.domains[job.domain], job.task, caller)
        running = asyncio.ensure_future(job.work(runner, job.inputs))
        self._running.add(running)
        running.add_done_callback(self._running.discard)
        return await running

    async def stop(self) -> None:
        """Ends the episodes, which closes their environments."""
        self.stopped = True
        for running in self._running:
            running.cancel()
        if self._running and any(domain.environment for domain in self.domains.values()):
            await asyncio.wait(self._running, timeout=CLOSE_WITHIN)
        for model in self.models.by_name.values():
            if model.endpoint:
                await model.endpoint.client.close()
