"""Keeps one worker going: asks Ray for its process, and for another when that one ends."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol

from misstep.execution.isolation import Turns
from misstep.execution.player import CLOSE_WITHIN
from misstep.execution.worker import Report, Setup
from misstep.execution.worker_process import Driver, WorkerProcess
from misstep.records.errors import MisstepError

# Deaths with no job running, or jobs set aside, in a row. Past this, no one task is at fault.
MAX_DEATHS = 4
EXPECTED_FOR = 10.0
"""How long jobs wait for a worker that was asked for, before they go to the others."""
WAIT_FOR_CORE = 20.0
"""How long a worker that the build cannot do without waits for a free core."""
_NO_CORE = f"The Ray cluster gave no core in {WAIT_FOR_CORE:g} s, so one worker runs without reserving any."


class Owner(Protocol):
    def setup(self) -> Setup: ...

    def heard(self, sender: "WorkerHandle", report: Report) -> None: ...

    def changed(self) -> None:
        """A worker has come up or ended."""

    def free_node(self) -> str | None: ...


class WorkerHandle:
    def __init__(self, driver: Driver, owner: Owner, say: Callable[[str], None], essential: bool) -> None:
        """An `essential` worker is started even if the cluster has no room for it."""
        self._driver, self._owner, self._say = driver, owner, say
        self._essential, self._reserves = essential, True
        self.jobs, self.turns, self.deaths_in_a_row = 0, Turns(), 0
        self._closed = False
        self._ask()
        self.serving = asyncio.create_task(self._serve())
        """Ends when the worker is closed, or when something happens that must stop the build."""

    @property
    def expected(self) -> bool:
        """Whether a job that waits for this worker will soon run."""
        return not self._closed and (self.process.up or time.monotonic() < self._asked + EXPECTED_FOR)

    @property
    def open(self) -> bool:
        return self.process.up and not self.process.retiring

    def count_death(self, cause: str) -> None:
        self.deaths_in_a_row += 1
        if self.deaths_in_a_row > MAX_DEATHS:
            raise MisstepError(f"A Ray worker keeps dying. Finished calls are kept. {cause}")

    async def close(self) -> None:
        """Journals the last replies. Ray's work would outlive a cancelled run, so the worker is killed."""
        self._closed = True
        try:
            if self.process.up:
                self.process.stop()
                await asyncio.wait([self.serving], timeout=CLOSE_WITHIN + 2)
        finally:
            self.serving.cancel()
            self.process.kill("")

    def _ask(self) -> None:
        """A worker is one event loop, so it uses one core. Ray's autoscaler sees a request that waits."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.node: str | None = None
        options: dict[str, Any] = {"num_cpus": 0}
        if self._reserves:
            options = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
            self.node = self._owner.free_node()
        if self.node:
            wish = NodeAffinitySchedulingStrategy(self.node, soft=True, _spill_on_unavailable=True)
            options["scheduling_strategy"] = wish
        self._asked = time.monotonic()
        self.process = WorkerProcess(self._driver, self._owner.setup(), options)

    async def _serve(self) -> None:
        while True:
            death = ""
            if await self._start():
                self._owner.changed()
                death = await self.process.serve(lambda report: self._owner.heard(self, report))
            if death and not self.process.running:
                self.count_death(f"It {death}.")
            self.process.kill(death)
            if self._closed:
                return
            self._ask()
            self._owner.changed()

    async def _start(self) -> bool:
        """Whether the process came up."""
        patience = None
        if self._essential and self._reserves:
            patience = WAIT_FOR_CORE
        try:
            self.node = await asyncio.wait_for(self.process.start(), patience)
        except TimeoutError:
            self._say(_NO_CORE)
            self._reserves = False
        except self._driver.ray.exceptions.RayError as error:
            self.count_death(" ".join(str(error).split())[-400:])
        return self.process.up
