"""The driver's side of the workers, with a stand-in for Ray and its actors."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from misstep.execution import crew, worker_handle, worker_process
from misstep.execution.crew import Crew
from misstep.execution.executor import Job, JobKilled, Variant
from misstep.execution.progress import Progress
from misstep.execution.sharing import Load
from misstep.execution.worker import Report, Setup
from misstep.execution.worker_process import Driver
from misstep.models.caller import Budget
from misstep.models.journalling import JournalBatch, Scope
from misstep.pipelines.projects import load_project
from misstep.records import Task
from support.cli import write_recipe


class Actor:
    """A job's result is its task's id. The task `block` blocks it."""

    def __init__(self, cores):
        self.cores, self.placed, self.killed = cores, False, False
        self.results, self.mails, self.stopped = {}, 0, False
        for name in ("set_up", "receive", "report"):
            method = getattr(self, name)
            setattr(
                self, name, SimpleNamespace(remote=lambda *given, m=method: asyncio.create_task(m(*given)))
            )

    async def set_up(self, setup):
        self.placed = await self.cores.acquire()
        return "node"

    async def receive(self, mail):
        self.results |= {number: job.task.id for number, job, _ in mail.jobs}
        self.mails += bool(mail.jobs)
        self.stopped = mail.stop

    async def report(self):
        await asyncio.sleep(0.005)
        if "block" in self.results.values():
            await asyncio.Future()
        results, self.results = self.results, {}
        return Report(JournalBatch(), [], results, Load(0, {"worker": 0}, {}), False, self.stopped)


class Ray:
    exceptions = SimpleNamespace(RayError=LookupError, RayTaskError=KeyError)

    def __init__(self, cores):
        self.cores, self.actors = asyncio.Semaphore(cores), []

    def remote(self, **options):
        self.actors.append(Actor(self.cores))
        return lambda kind: SimpleNamespace(remote=lambda: self.actors[-1])

    def kill(self, actor):
        if actor.placed and not actor.killed:
            self.cores.release()
        actor.killed = True

    def nodes(self):
        return []

    def cluster_resources(self):
        return {}


@asynccontextmanager
async def serving(folder, ray):
    """Yields a function that runs these tasks."""
    keys = {"ray": {"address": "127.0.0.1:1"}, "domain": {"team": "math", "timeout": 0.1}}
    path = write_recipe(folder, "http://127.0.0.1:3/v1", 1, {"concurrency": 1000}, **keys)
    variant = Variant(load_project(path).recipe, Path())
    driver = Driver(ray, SimpleNamespace(entries=lambda scope: {}, write=lambda batch: None), dict)
    workers = Crew(driver, variant, Progress(), lambda: Setup(variant, {}, Budget(), True), lambda *_: None)
    task = asyncio.create_task(workers.serve())

    def run(names):
        jobs = [Job(None, "rollouts", "sums", Task(name, "q", "a"), {}, Scope(), 0) for name in names]
        return asyncio.gather(*map(workers.run, jobs), return_exceptions=True)

    async with asyncio.timeout(60):
        yield run
    await workers.close()
    await task
    assert all(actor.killed for actor in ray.actors)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(crew, "REVIEW_EVERY", 0.01)
    monkeypatch.setattr(crew, "SURPLUS_FOR", 0.05)
    monkeypatch.setattr(worker_handle, "EXPECTED_FOR", 0.05)


def test_jobs_share_messages_pass_workers_that_get_no_core_and_surplus_workers_leave(tmp_path):
    ray, names = Ray(cores=2), [*map(str, range(1000))]

    async def build():
        async with serving(tmp_path, ray) as run:
            assert await run(names) == names
            assert [actor.mails > 0 for actor in ray.actors[:2]] == [True, True] and len(ray.actors) == 4
            while not all(actor.killed for actor in ray.actors[1:]):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            assert await run(["last"]) == ["last"]

    asyncio.run(build())
    assert sum(actor.mails for actor in ray.actors) < 20


def test_a_job_that_blocks_its_worker_is_found_and_the_others_finish(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_process, "LEAST_SILENCE", 0.3)

    async def build():
        async with serving(tmp_path, Ray(cores=1)) as run:
            return await run(["a", "block", "b"])

    first, blocked, last = asyncio.run(build())
    assert (first, last) == ("a", "b") and isinstance(blocked, JobKilled)
    assert (
        str(blocked) == "its worker was blocked for 0.3 s, also when it ran the rollouts of task block alone"
    )
