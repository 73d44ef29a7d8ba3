"""An environment is opened for one episode, given to the code that names it, and always closed."""

import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, contextmanager

import pytest

import misstep
from misstep.environments import opened
from misstep.records.errors import InputError
from support.ledger import (
    KINDS,
    Books,
    SavedLedger,
    adds_three,
    play,
    play_many,
    results_in,
    team_with,
    threads_left,
    with_code,
)
from support.runner import requests_of
from support.systems import ask, tool_loop

FORMS = ("sync", "async", "generator", "async generator", "class")


class Counted:
    """An environment in one of its forms, which counts its openings and closings."""

    def __init__(self, form="sync", make=SavedLedger, fails=None):
        self.opened, self.closed, self.threads = [], [], threading.enumerate()

        def enter():
            if fails == "open":
                raise OSError("no disk")
            self.opened.append(env := make())
            return env

        def leave(env):
            self.closed.append(env)
            if fails == "close":
                raise OSError("no disk")

        def generator(task):
            yield (env := enter())
            leave(env)

        async def async_generator(task):
            yield (env := enter())
            await asyncio.sleep(0)
            leave(env)

        class Manager:
            def __init__(self, task):
                self.env = None

            def __enter__(self):
                self.env = enter()
                return self.env

            def __exit__(self, *raised):
                leave(self.env)

        forms = contextmanager(generator), asynccontextmanager(async_generator), generator, async_generator
        self.function = dict(zip(FORMS, (*forms, Manager), strict=True))[form]

    def check_nothing_is_left(self, count):
        assert not threads_left(self.threads)
        assert len(self.opened) == len(self.closed) == count


def add(name: str, env):
    return env.add(name)


def done(body):
    return "Done."


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("awaits", [False, True])
def test_every_form_is_graded_while_open_and_then_closed(form, awaits):
    counted = Counted(form)

    def system(task, base_url, env):
        return env.add(ask(base_url, "clerk", task.question))

    def grade(task, answer, env):
        return [env] == counted.opened and env.rows[0][1] == "Done." and not counted.closed

    async def async_system(task, base_url, *, env):
        return await asyncio.to_thread(system, task, base_url, env)

    async def async_grade(task, answer, *, env):
        return grade(task, answer, env)

    code = {"system": async_system, "grader": async_grade} if awaits else {"system": system, "grader": grade}
    run = play(with_code(done, environment=counted.function, **code))
    assert (run.outcome, run.feedback) == ("success", "")
    counted.check_nothing_is_left(1)


def test_env_goes_only_to_code_that_names_it():
    given = []

    def system(task, base_url, **others):
        given.append(others)
        return "Done."

    def grade(task, answer, **others):
        given.append(others)
        return True

    assert (
        play(with_code(done, environment=Counted().function, system=system, grader=grade)).outcome
        == "success"
    )
    assert given == [{}, {}]


def test_the_model_sees_neither_env_nor_the_environment_an_answer():
    tasks = []

    def environment(task):
        tasks.append(task)
        yield SavedLedger()

    def clock():
        return "noon"

    runner = with_code(adds_three, environment=environment, team=team_with(add, clock))
    assert play(runner).answer == "Done."
    offered = [tool["function"]["parameters"]["properties"] for tool in requests_of(runner)[0]["tools"]]
    assert [list(each) for each in offered] == [["name"], []]
    assert tasks[0].id == runner.task.id and not hasattr(tasks[0], "answer")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"environment": lambda: None}, r"must take \(task\)"),
        ({"environment": lambda task, more: None}, r"must take \(task\)"),
        (
            {"system": lambda task, env: ""},
            r"must take \(task, base_url\), and may take a parameter named `env`",
        ),
        ({"system": lambda task, base_url, db: ""}, r"must take \(task, base_url\)"),
        ({"grader": lambda task, env, answer: True}, r"must take \(task, answer\)"),
        ({"grader": lambda task, answer, env, /: True}, r"must take \(task, answer\)"),
        ({"system": lambda task, base_url: "", "reset": lambda: None}, r"must take \(task\)"),
        ({"environment": None, "grader": lambda task, answer, env: True}, "has no `environment`"),
        ({"environment": None, "system": lambda task, base_url, env: ""}, "has no `environment`"),
    ],
)
def test_a_wrong_signature_is_refused_when_the_domain_is_loaded(keys, message):
    with pytest.raises(InputError, match=message):
        with_code(done, **{"environment": lambda task: None} | keys)


async def returns_later(task):
    return SavedLedger()


@pytest.mark.parametrize("environment", [lambda task: SavedLedger(), returns_later])
def test_an_environment_that_is_no_context_manager_is_an_error_before_any_call(environment):
    run = play(runner := with_code(done, environment=environment))
    assert run.error == "environment" and "not a context manager" in run.feedback
    assert not requests_of(runner)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("verb", ["open", "close"])
def test_a_failure_to_open_or_close_is_an_error(form, verb):
    counted = Counted(form, fails=verb)
    run = play(runner := with_code(lambda body: "35", environment=counted.function))
    assert (run.outcome, run.error) == ("error", "environment")
    assert f"failed to {verb}: OSError: no disk" in run.feedback
    assert not runner.caller.models.outbox.batch.episodes
    counted.check_nothing_is_left(verb == "close")


@pytest.mark.parametrize("form", ["sync", "async"])
@pytest.mark.parametrize("kind", ["team", "taped"])
@pytest.mark.parametrize("verb", ["snapshot", "restore"])
@pytest.mark.parametrize("rows", [0, 2])
def test_a_failure_to_snapshot_or_restore_is_an_error(form, kind, verb, rows):
    def failing(self, *value):
        if len(value[0] if value else self.rows) >= rows:
            raise OSError("no disk")
        return getattr(SavedLedger, verb)(self, *value)

    counted = Counted(form, type("Failing", (SavedLedger,), {verb: failing}))
    books = Books(kind)
    runner = with_code(adds_three, **books.keys | {"environment": counted.function})
    run = play(runner)
    run = play(runner, "again", run, 6) if verb == "restore" else run
    assert run.error == "environment" and f"failed to {verb}: OSError: no disk" in run.feedback
    counted.check_nothing_is_left(1 + (verb == "restore"))


@pytest.mark.parametrize("form", ["sync", "async"])
@pytest.mark.parametrize("where", ["system", "tool", "grader"])
@pytest.mark.parametrize("error", [KeyError, SystemExit, asyncio.CancelledError])
def test_code_that_raises_is_an_error_that_outranks_one_in_closing(form, where, error):
    counted = Counted(form, fails="close")

    def add(name: str, env):
        raise error("gone")

    def raising(task, second, env):
        raise error("gone")

    code = {"team": team_with(add)} if where == "tool" else {where: raising}
    run = play(with_code(adds_three if where == "tool" else done, environment=counted.function, **code))
    assert run.error == where and error.__name__ in run.feedback
    counted.check_nothing_is_left(1)


def test_a_grader_that_awaits_something_cancelled_is_an_error():
    async def grade(task, answer):
        raise asyncio.CancelledError

    assert play(with_code(done, grader=grade)).error == "grader"


def waiting_code(where, wait):
    if asyncio.iscoroutinefunction(wait):

        async def add(name: str, env):
            await wait()

        async def waits(task, second, env):
            await wait()
    else:

        def add(name: str, env):
            wait()

        def waits(task, second, env):
            wait()

    return {"team": team_with(add)} if where == "tool" else {where: waits}


async def for_ever():
    await asyncio.Event().wait()


@pytest.mark.parametrize("form", ["sync", "async"])
@pytest.mark.parametrize("where", ["system", "tool", "grader"])
@pytest.mark.parametrize("awaits", [False, True])
def test_code_that_never_returns_is_an_error_and_the_environment_is_closed(form, where, awaits, monkeypatch):
    monkeypatch.setattr(opened, "GRACE", 2 if awaits else 0.01)
    counted, released = Counted(form), threading.Event()
    code = waiting_code(where, for_ever if awaits else released.wait)
    run = play(
        with_code(adds_three if where == "tool" else done, environment=counted.function, timeout=0.4, **code)
    )
    closed = len(counted.closed)
    released.set()
    assert run.outcome == "error" and "0.4 s" in run.feedback and closed == 1
    counted.check_nothing_is_left(1)


def test_an_async_system_without_an_environment_is_stopped_when_its_time_is_up():
    async def system(task, base_url):
        await for_ever()

    before = threading.enumerate()
    assert play(with_code(done, system=system, timeout=0.05)).error == "timeout"
    assert not threads_left(before)


def test_an_environment_that_opens_too_late_is_closed(monkeypatch):
    monkeypatch.setattr(opened, "GRACE", 0.01)
    released = threading.Event()
    counted = Counted(make=released.wait)
    run = play(with_code(done, environment=counted.function, timeout=0.05))
    released.set()
    assert run.error == "timeout" and "asked to open" in run.feedback
    counted.check_nothing_is_left(1)


@pytest.mark.parametrize("verb", ["open", "close"])
def test_an_async_environment_that_waits_for_ever_is_stopped(verb, monkeypatch):
    monkeypatch.setattr(opened, "GRACE", 0.01 if verb == "open" else 2)
    before, ended = threading.enumerate(), []

    async def environment(task):
        try:
            if verb == "close":
                yield None
            await for_ever()
        finally:
            ended.append(True)

    run = play(with_code(done, environment=environment, timeout=0.4))
    assert run.outcome == "error" and verb in run.feedback
    assert not threads_left(before) and ended


@pytest.mark.parametrize("form", ["sync", "async"])
@pytest.mark.parametrize("where", ["model", "system", "tool", "grader"])
def test_a_cancelled_episode_closes_its_environment_and_frees_its_turn(form, where):
    counted, reached = Counted(form), threading.Event()

    async def wait(*body):
        reached.set()
        await for_ever()

    script = {"model": wait, "tool": adds_three}.get(where, done)
    code = {} if where == "model" else waiting_code(where, wait)
    runner = with_code(script, environment=counted.function, parallel=1, **code)

    async def cancel_twice():
        for sample in "ab":
            reached.clear()
            playing = asyncio.create_task(runner.play(sample))
            assert await asyncio.to_thread(reached.wait, 20)
            playing.cancel()
            with pytest.raises(asyncio.CancelledError):
                await playing
            assert len(counted.closed) == len(counted.opened)

    asyncio.run(cancel_twice())
    counted.check_nothing_is_left(2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("awaits", [False, True])
def test_a_sqlite_connection_works_in_the_system_the_tools_and_the_grader(kind, awaits):
    def environment(task):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE TABLE t (name)")
            yield connection

    def add(name: str, env):
        return env.execute("INSERT INTO t VALUES (?)", [name]).rowcount

    def system(task, base_url, env):
        return tool_loop(base_url, "Go.", {"add": lambda name: misstep.tool(add)(name, env)})

    def grade(task, answer, env):
        return env.execute("SELECT group_concat(name, '') FROM t").fetchone() == ("abc",)

    async def async_grade(task, answer, env):
        return grade(task, answer, env)

    agents = {"team": team_with(add)} if kind == "team" else {"system": system, "tools": kind}
    runner = with_code(adds_three, environment=environment, grader=async_grade if awaits else grade, **agents)
    run = play(runner)
    assert [(r.outcome, r.feedback) for r in (run, play(runner, "again", run, 4))] == [("success", "")] * 2


def test_the_background_work_of_an_async_environment_goes_on_while_sync_code_runs():
    async def environment(task):
        asked, answered = threading.Event(), threading.Event()

        async def serve():
            await asyncio.to_thread(asked.wait, 20)
            answered.set()

        async with asyncio.TaskGroup() as group:
            group.create_task(serve())
            yield asked, answered

    def grade(task, answer, env):
        env[0].set()
        return env[1].wait(20)

    assert play(with_code(done, environment=environment, grader=grade)).outcome == "success"


@pytest.mark.parametrize("kind", KINDS)
def test_episodes_that_are_open_at_once_do_not_see_each_other(kind):
    count, waiting, all_open = 24, [], asyncio.Event()

    async def script(body):
        if not (told := results_in(body)):
            waiting.append(body)
            if len(waiting) == count:
                all_open.set()
            await asyncio.wait_for(all_open.wait(), 30)
        return "Done." if len(told) == 2 else [("add", {"name": str(body["seed"])})]

    books = Books(kind, script=script)
    runs = play_many(books.runner, count)
    told = [[entry.action.text for entry in run.tape if entry.kind == "tool_result"] for run in runs]
    found = [[f"added {name} as {id_}" for id_, name in rows] for rows in books.graded]
    assert sorted(told) == sorted(found) and {len(rows) for rows in found} == {2}
