"""Gives each search the prior that its domain's earlier waves of tasks have taught."""

import asyncio
from collections.abc import Callable

from misstep.labelling.project import Project
from misstep.labelling.stages.repairs import REPAIRS
from misstep.search.priors import WAVES, Prior, learn, teachers_of
from misstep.storage.journal import Journal


class Waves:
    """Waves are fixed by the tasks' positions, so the same replies give the same priors in any batches.

    A task waits for those of its teachers that this build has begun, and reads them all from the journal. One
    that no build has searched teaches nothing.
    """

    def __init__(self, project: Project, journal: Callable[[], Journal]) -> None:
        self._project, self._journal = project, journal
        self.admission = asyncio.Lock()
        """Held by the partition whose tasks are being begun, so that none begins before its teachers."""
        self._searched: dict[tuple[str, int], asyncio.Event] = {}
        self._priors: dict[tuple[str, int], asyncio.Task[Prior]] = {}

    def expect(self, domain: str, position: int) -> None:
        if position < max(WAVES.values()):
            self._searched[domain, position] = asyncio.Event()

    def searched(self, domain: str, position: int) -> None:
        if event := self._searched.get((domain, position)):
            event.set()

    async def prior(self, domain: str, position: int) -> Prior:
        key = (domain, teachers_of(position))
        if key not in self._priors:
            self._priors[key] = asyncio.create_task(self._learn(*key))
        return await asyncio.shield(self._priors[key])

    async def _learn(self, domain: str, teachers: int) -> Prior:
        records = []
        for position, task in enumerate(self._project.tasks[domain].tasks[:teachers]):
            if event := self._searched.get((domain, position)):
                await event.wait()
            scope = self._project.scope(domain, REPAIRS.name, task)
            records += self._journal().searches(scope.name, REPAIRS.name)
        return await asyncio.to_thread(learn, records)
