"""A program as a domain's agents: what it is given, how its run ends, and what it leaves behind."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import uuid
from dataclasses import replace

import psutil
import pytest

from misstep.labelling.job import RecipeDomain
from misstep.records import Task
from misstep.records.errors import InputError, RunError
from support.processes import family, wait_for
from support.runner import make_runner, reference_to
from support.systems import echo, replay, rollout

TASK = Task("t 1", "Combien font 5 fois 7 ? é\n$HOME", "35", '{"unit": "plums"}', '{"tests": "hidden"}')
CLIENT = """
import json, os, socket, sys, time
def ask(text):
    host, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").split("/", 1)
    body = json.dumps({"model": "worker", "messages": [{"role": "user", "content": text}]})
    with socket.create_connection(tuple(host.split(":"))) as link:
        head = f"POST /{path}/chat/completions HTTP/1.0\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n"
        link.sendall((head + body).encode())
        reply = json.loads(link.makefile("rb").read().partition(b"\\r\\n\\r\\n")[2])
    return reply["choices"][0]["message"]["content"]
"""
# A plain child, and an orphan in a session of its own with no variable but the test's. Both hold stdout.
CHILDREN = """
import subprocess
subprocess.Popen(["sleep", "600"])
mark = {"MISSTEP_TEST_MARK": os.environ["MISSTEP_TEST_MARK"]}
subprocess.run(["/bin/sh", "-c", "sleep 600 &"], start_new_session=True, env=mark)
open("started", "w").close()
"""
KEY = "correct-horse-battery"


@pytest.fixture
def runner_of(tmp_path):
    def make(code, script=echo, task=TASK, command=(sys.executable, "-S", "agent.py"), **keys):
        (tmp_path / "agent.py").write_text(CLIENT + code)
        models = {"worker": {"engine": "endpoint", "url": "http://127.0.0.1:1/v1", "model": "m"}}
        models["worker"]["api_key_env"] = "MY_LLM"
        runner = make_runner(script, task, {"command": list(command), "tools": "live"} | keys, models=models)
        return replace(runner, domain=RecipeDomain("d", runner.recipe, tmp_path))

    return make


@pytest.fixture
def left(monkeypatch):
    """The processes that this test's command has left."""
    monkeypatch.setenv("MISSTEP_TEST_MARK", mark := uuid.uuid4().hex)
    yield lambda: family(mark)
    for process in family(mark):
        process.kill()


def test_it_reads_the_question_and_is_taped_and_replayed(runner_of):
    runner = runner_of("print(ask(ask(sys.stdin.read())))")
    run = rollout(runner)
    assert (run.answer, len(run.steps)) == (f"re: re: {TASK.question}", 2)
    again = replay(runner, run, 0, "35")
    assert (again.run.answer, again.run.outcome, again.live_calls) == ("re: 35", "success", 1)


def test_it_gets_the_task_and_the_gateway_and_no_secret(runner_of, monkeypatch, tmp_path):
    secrets = {
        "MY_LLM": KEY,
        "A_COPY": f"Bearer {KEY}",
        "OPENAI_API_KEY": "real-one",
        "ANTHROPIC_AUTH_TOKEN": "real-two",
        "PGPASSWORD": "real-three",
        "AWS_PROFILE": "real-four",
        "search_api_key_2": "real-five",
        "DATABASE_URL": "postgres://me:real-six@db/shop",
        "ODD": "sk-" + "a" * 24,
    }
    for name, value in (secrets | {"MAX_TOKENS": "9", "no_proxy": "corp", "NO_PROXY": ""}).items():
        monkeypatch.setenv(name, value)
    code = "print(json.dumps([dict(os.environ), os.getcwd(), sys.argv[1:]]))"
    answer = rollout(runner_of(code, command=[sys.executable, "agent.py", "$HOME *", 7])).answer
    seen, folder, arguments = json.loads(answer)
    assert [value for value in (*secrets.values(), "hidden") if value in answer] == []
    assert (folder, arguments) == (str(tmp_path), ["$HOME *", "7"])
    assert seen["OPENAI_BASE_URL"] == seen["ANTHROPIC_BASE_URL"]
    wanted = {
        "OPENAI_API_KEY": "misstep-stand-in",
        "ANTHROPIC_API_KEY": "misstep-stand-in",
        "MISSTEP_TASK_ID": "t 1",
        "MISSTEP_TASK_CONTEXT": TASK.context,
        "MAX_TOKENS": "9",
        "NO_PROXY": "corp,127.0.0.1",
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    }
    assert {name: seen[name] for name in wanted} == wanted


def test_each_episode_changes_its_own_database(runner_of, tmp_path):
    (tmp_path / "db.sql").write_text("CREATE TABLE notes (text);")
    code = """
import sqlite3
with sqlite3.connect(os.environ["MISSTEP_DATABASE"]) as db:
    db.execute("INSERT INTO notes VALUES (?)", [ask("x")])
"""
    grader = reference_to(lambda task, answer, env: env.tables() == {"notes": [("right",)]})
    runner = runner_of(code, environment={"kind": "sqlite", "path": "db.sql"}, grader=grader)
    run = rollout(runner)
    assert (run.outcome, replay(runner, run, 0, "right").run.outcome) == ("failure", "success")


def test_an_own_environment_that_is_a_path_is_passed(runner_of, tmp_path):
    def folder(task):
        yield tmp_path / "work"

    run = rollout(runner_of("print(os.environ['MISSTEP_ENV'])", environment=reference_to(folder)))
    assert run.answer == str(tmp_path / "work")


def test_a_crash_quotes_the_scrubbed_end_of_stderr(runner_of, monkeypatch):
    monkeypatch.setenv("MY_LLM", KEY)
    code = f"print(35); sys.stderr.write('x' * 10**6 + ' {KEY} /home/ann/a.js'); sys.exit(3)"
    run = rollout(runner_of(code))
    assert (run.outcome, run.error) == ("error", "system")
    assert "exited with status 3" in run.feedback and run.feedback.endswith("x [key] ~/a.js")
    assert len(run.feedback) < 1100


@pytest.mark.parametrize(
    ("code", "said"),
    [("os.kill(os.getpid(), 9)", "killed by signal 9"), ("while True: print('35 ' * 9999)", "than 1 MiB")],
)
def test_a_signal_and_endless_output_are_errors(runner_of, code, said):
    run = rollout(runner_of(code))
    assert (run.error, said in run.feedback) == ("system", True)


def test_unread_input_and_bytes_that_are_not_utf8_do_no_harm(runner_of):
    runner = runner_of(r"sys.stdout.buffer.write(b'\xff 35\n')", task=replace(TASK, question="q" * 10**6))
    run = rollout(runner)
    assert (run.answer, run.outcome) == ("\ufffd 35", "success")


@pytest.mark.parametrize("then", ["raise", "print(35); break", "time.sleep(600)"])
def test_max_steps_is_a_failure_whatever_the_command_does_next(runner_of, then):
    run = rollout(runner_of(f"while True:\n try: ask('x')\n except KeyError: {then}", max_steps=2))
    assert (run.outcome, run.feedback) == ("failure", "The agents used up their 2 steps.")


def test_a_server_error_stands_although_the_command_answers(runner_of):
    def failing(body):
        raise RunError("server", "HTTP 500")

    assert rollout(runner_of("try: ask('x')\nexcept KeyError: print(35)", failing)).error == "server"


def test_children_are_killed_when_it_exits(runner_of, left):
    run = rollout(runner_of(CHILDREN + "print(35)"))
    assert (run.outcome, left()) == ("success", [])


def test_a_timeout_kills_the_tree(runner_of, left):
    run = rollout(runner_of(CHILDREN + "time.sleep(600)", timeout=1))
    assert (run.error, left()) == ("timeout", [])


def test_cancelling_kills_the_tree(runner_of, left, tmp_path):
    async def cancelled():
        playing = asyncio.create_task(runner_of(CHILDREN + "time.sleep(600)").play("s"))
        await asyncio.to_thread(wait_for, (tmp_path / "started").exists)
        before = len(left())
        playing.cancel()
        await asyncio.wait([playing])
        return before, left()

    assert asyncio.run(cancelled()) == (3, [])


@pytest.mark.parametrize("with_children", [False, True])
def test_killing_the_worker_kills_the_tree(left, tmp_path, with_children):
    """Ray kills a worker's direct children along with it."""
    (tmp_path / "agent.py").write_text(CLIENT + CHILDREN + "time.sleep(600)")
    code = """
import asyncio, os, sys
from misstep.agents.gateway.process import run_process
asyncio.run(run_process([sys.executable, "agent.py"], ".", dict(os.environ), b""))
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as worker:
        wait_for((tmp_path / "started").exists)
        assert len(left()) == 4
        children = psutil.Process(worker.pid).children() if with_children else []
        for process in (*children, worker):
            os.kill(process.pid, signal.SIGKILL)
    assert wait_for(lambda: not left())


def test_a_script_that_cannot_start_stops_the_build(runner_of, tmp_path):
    (tmp_path / "agent").write_text("echo 35")
    (tmp_path / "agent").chmod(0o755)
    with pytest.raises(InputError, match=r"cannot start \./agent .* #! line"):
        rollout(runner_of("", command=["./agent"]))


def test_a_context_that_no_variable_holds_is_refused(runner_of):
    with pytest.raises(InputError, match="context of task 't 1' does not fit"):
        runner_of("").domain.check([replace(TASK, context=json.dumps({"a": "x" * 2**17}))])
