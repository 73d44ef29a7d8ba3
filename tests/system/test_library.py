"""`misstep.System`, as a script, a notebook or a test would use it."""

import asyncio
import json
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

import misstep
from support import systems
from support.controlled import cached
from support.processes import started, wait_for
from support.server import MODEL, ScriptedServer, festival, is_open_question

TASK = misstep.Task("race", "How long is the race, in kilometres?", "42")


def agents(task, base_url):
    plan = systems.ask(base_url, "planner", task.question)
    return systems.ask(base_url, "solver", plan)


def grade(task, answer):
    return answer == task.answer


def model(body):
    if is_open_question(body):
        return festival(body)
    if systems.last(body) == TASK.question:
        return random.Random(body["seed"]).choice(["Use kilometres.", "Use miles."])
    return "42" if "kilometres" in systems.last(body) else "26"


@pytest.fixture
def server():
    with ScriptedServer(model) as server:
        yield server


def system_on(server, run=agents, **keys):
    given = {"model": {"url": server.url, "model": MODEL}, "grader": grade, "tools": "live", "seed": 1}
    return misstep.System(run, **given | keys)


def failure_of(system):
    return next(run for run in (system.run(TASK) for _ in range(50)) if run.outcome == "failure")


@contextmanager
def leaving_nothing_behind():
    def held():
        ports = {each.laddr.port for each in psutil.Process().net_connections() if each.status == "LISTEN"}
        return set(threading.enumerate()), ports

    threads, ports = held()
    yield
    deadline = time.monotonic() + 10
    while held()[0] - threads and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (held()[0] - threads, held()[1] - ports) == (set(), set())


def test_a_failure_is_run_replayed_and_explained(server):
    with leaving_nothing_behind():
        system = system_on(server)
        failed = failure_of(system)
        again = system.replay(failed, step=0, reply="Use kilometres.", times=8)
        drawn = system.replay(failed, step=0, times=16)
        found = system.explain(failed)
    assert ([step.content for step in failed.steps], failed.answer) == (["Use miles.", "26"], "26")
    assert [(run.outcome, run.steps[0].content) for run in again] == [("success", "Use kilometres.")] * 8
    assert {run.outcome for run in drawn} == {"success", "failure"}
    assert (found.decisive_step, found.decisive_agent, found.fixed_content) == (
        0,
        "planner",
        "Use kilometres.",
    )
    [mistake] = found.mistakes
    assert mistake.decisive and mistake.faulty_successes == 0 and mistake.p_value <= 0.05
    loss = mistake.loss
    assert loss.start == loss.before and loss.before.value > 0.3 > loss.after.high and loss.share > 0.8
    assert "> 0 planner: Use miles." in str(found) and "Step 0 fixed: Use kilometres." in str(found)
    assert str(failed).endswith("Answer: 26\nOutcome: failure")
    assert repr(failed) == "<Run of task race: failure, 2 steps, '26'>"


def test_the_async_twins_overlap_and_the_plain_ones_work_in_a_running_loop(server):
    system = system_on(server, grader="numeric", model={"url": server.url, "model": MODEL, "concurrency": 2})

    async def notebook():
        runs = await asyncio.gather(*(system.arun(TASK) for _ in range(12)))
        failed = next(run for run in runs if run.outcome == "failure")
        [again] = await system.areplay(failed, 1, "42")
        return again, await system.aexplain(failed), system.run(TASK)

    server.latency = 0.01
    with leaving_nothing_behind():
        again, found, plain = asyncio.run(notebook())
    assert (again.outcome, found.decisive_step, len(plain.steps)) == ("success", 0, 2)
    assert server.most_in_flight == 2


class Shelf:
    def __init__(self):
        self.books = []

    def snapshot(self):
        return list(self.books)

    def restore(self, books):
        self.books = list(books)


def test_a_saved_run_replays_with_its_snapshots_and_holds_no_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHELF_API_KEY", key := "k3y-" + "x7" * 12)
    shelved = []

    def shelf(task):
        yield Shelf()

    def run(task, base_url, env):
        @misstep.tool
        def shelve():
            shelved.append(1)
            env.books.append("atlas")
            return f"Shelved with {key}."

        shelve()
        return agents(task, base_url)

    def graded(task, answer, env):
        return env.books == ["atlas"] and answer == "42"

    keys = {"environment": shelf, "grader": graded, "tools": "taped"}
    failed = failure_of(system_on(server, run, **keys))
    failed.save(tmp_path / "run.json")
    assert key not in (tmp_path / "run.json").read_text() + str(failed)
    loaded, _ = misstep.Run.load(tmp_path / "run.json"), shelved.clear()
    [again] = system_on(server, run, **keys).replay(loaded, 1, "Use kilometres.")
    assert (again.outcome, shelved, loaded.task) == ("success", [], TASK)


def test_a_pickled_run_replays_and_holds_no_key(server, monkeypatch):
    monkeypatch.setenv("SHELF_API_KEY", key := "k3y-" + "x7" * 12)
    system = system_on(server)
    pickled = pickle.dumps(failure_of(system))
    assert key.encode() not in pickled
    assert system.replay(pickle.loads(pickled), 0, "Use kilometres.")[0].outcome == "success"


def test_a_replay_that_called_no_model_knows_what_made_its_steps(server):
    system = system_on(server)
    [again] = system.replay(system.run(TASK), 1, "7")
    assert again.served_by == {"model": [MODEL]}


def test_a_second_thread_cannot_reset_what_a_run_is_using(server):
    begun, go_on, resets = threading.Event(), threading.Event(), []

    def run(task, base_url):
        begun.set()
        go_on.wait(60)
        return "42"

    system = system_on(server, run, reset=lambda task: resets.append(1))
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(system.run, TASK)
        begun.wait(60)
        with pytest.raises(misstep.InputError, match="another thread"):
            system.run(TASK)
        go_on.set()
    assert (first.result().outcome, resets) == ("success", [1])
    assert system.run(TASK).outcome == "success"


def test_a_control_that_fails_is_the_reason_given(server):
    system = system_on(server)
    failed = failure_of(system)
    server.script, server.answers_openly = cached(model), False
    found = system.explain(failed)
    assert (found.decisive_step, found.mistakes, found.why) == (None, [], "not_independent")
    assert "response cache" in str(found)


def test_an_agent_that_raises_gives_a_run_that_says_so(server):
    system = system_on(server, lambda task, base_url: 1 / 0)
    run = system.run(TASK)
    assert run.outcome == "error" and "ZeroDivisionError" in str(run)
    with pytest.raises(misstep.InputError, match="outcome is error"):
        system.explain(run)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"run": lambda task: ""}, r"must take \(task, base_url\)"),
        ({"grader": lambda answer: True}, r"must take \(task, answer\)"),
        ({"grader": "numberic"}, "Did you mean 'numeric'"),
        ({"tools": None}, "tools: live"),
        ({"model": {"url": "localhost", "model": "m"}}, "model: url: expected a URL"),
        ({"model": "gpt"}, "expected a dict"),
        ({"model_names": {"a": "b"}}, "`model_names` is for a recipe"),
        ({"run": None}, "expected a function"),
        ({"max_step": 3}, "Did you mean 'max_steps'"),
    ],
)
def test_a_mistake_in_the_system_is_named_at_once(server, keys, message):
    with leaving_nothing_behind(), pytest.raises(misstep.InputError, match=message):
        system_on(server, **keys)


def test_a_mistake_in_a_call_is_named(server, tmp_path):
    system = system_on(server)
    failed = failure_of(system)
    (tmp_path / "other.json").write_text("[1]")
    calls = {
        "no step 2. This run has 2 steps": lambda: system.replay(failed, 2),
        "no step -1": lambda: system.replay(failed, -1),
        "times is 0": lambda: system.replay(failed, 0, times=0),
        "fields are text": lambda: system.run(misstep.Task("t", "q", 42)),
        "explain: alpha": lambda: system.explain(failed, alpha=2),
        "`analyzer` needs a recipe": lambda: system.explain(failed, repairs=["analyzer"]),
        "is not a run": lambda: misstep.Run.load(tmp_path / "other.json"),
    }
    for message, call in calls.items():
        with leaving_nothing_behind(), pytest.raises(misstep.InputError, match=message):
            call()


def test_a_server_that_has_gone_is_named():
    with ScriptedServer(model) as server:
        used, unused = system_on(server), system_on(server)
        used.run(TASK)
    for system in (used, unused):
        with leaving_nothing_behind(), pytest.raises(misstep.InputError, match="cannot reach"):
            system.run(TASK)


SCRIPT = """
import json, sys, urllib.request
import misstep

def run(task, base_url):
    body = json.dumps({"model": "any name", "messages": [{"role": "user", "content": task.question}]})
    reply = json.load(urllib.request.urlopen(base_url + "/chat/completions", body.encode()))
    return reply["choices"][0]["message"]["content"]

system = misstep.System(run, model={"url": sys.argv[1], "model": sys.argv[2]}, grader="exact", tools="live")
assert system.run(misstep.Task("t", "kilometres", "42")).outcome == "success"
print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""


def test_a_script_needs_no_heavy_library_and_writes_no_file(server, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, server.url, MODEL], capture_output=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert not {"ray", "dagster", "pyarrow", "duckdb", "pandas", "scipy"} & set(json.loads(done.stdout))
    assert not list(tmp_path.iterdir())


def test_ctrl_c_stops_a_script_that_waits_for_its_model(server, tmp_path):
    server.latency = 600
    with started(server.url, MODEL, log=tmp_path / "log", program=(sys.executable, "-c", SCRIPT)) as script:
        wait_for(lambda: server.requests)
        script.send_signal(signal.SIGINT)
        script.wait(60)
    assert (tmp_path / "log").read_text().endswith("KeyboardInterrupt\n")


ASYNC_CLIENT = """
import sys
import misstep
from langchain_openai import ChatOpenAI

async def run(task, base_url):
    return (await ChatOpenAI(base_url=base_url, api_key="none", model="m").ainvoke(task.question)).content

system = misstep.System(run, model={"url": sys.argv[1], "model": sys.argv[2]}, grader="exact", tools="live")
first = system.run(misstep.Task("t", "kilometres", "42"))
for _ in range(4):
    assert {run.outcome for run in system.replay(first, 0, times=40)} == {"success"}
"""


def test_an_async_client_that_is_never_closed_prints_nothing(server):
    done = subprocess.run([sys.executable, "-c", ASYNC_CLIENT, server.url, MODEL], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_key_that_a_saved_run_hides_is_no_difference(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHELF_API_KEY", key := "opaque" + "x7" * 12)

    def run(task, base_url):
        plan = systems.ask(base_url, "planner", task.question)
        misstep.tool(lambda: f"Opened with {key}")()
        return systems.ask(base_url, "solver", plan)

    failure_of(system_on(server, run, tools="taped")).save(tmp_path / "run.json")
    monkeypatch.delenv("SHELF_API_KEY")
    found = system_on(server, run, tools="taped").explain(misstep.Run.load(tmp_path / "run.json"))
    assert (found.decisive_step, found.detail) == (0, None)
