"""Each example, on its real framework, from rollout to confirmed labels."""

import asyncio
import ssl
import sys

import pytest

from misstep.episodes.prefix import Fork
from misstep.injectors import CATALOGUE
from misstep.labelling.project import Project
from misstep.records.errors import RunError
from support import sums
from support.cases import cases_of
from support.endpoints import on_server
from support.examples import (
    AGENTS,
    FOLDER,
    NEEDS,
    PROTOCOLS,
    first_wrong_step,
    needing,
    scripted_model,
    system_keys,
)
from support.protocol_server import ProtocolServer
from support.runner import all_stages, make_runner

TASK = sums.task_rows(1)[0]


def each_of(names):
    return pytest.mark.parametrize("name", [pytest.param(name, marks=needing(name)) for name in names])


@pytest.fixture(autouse=True)
def beside_the_recipe(name, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(FOLDER / name)])


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch):
    """Each episode's client would spend most of its time loading them, and the gateway speaks plain HTTP."""
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **kwargs: None)


@each_of(NEEDS)
def test_the_recipe_loads_as_it_is(name):
    project = Project.load(FOLDER / name / "recipe.yaml", CATALOGUE)
    assert (project.recipe.models["worker"].engine, len(project.tasks["arithmetic"].tasks)) == ("local", 4)
    assert project.warnings == []


@each_of(name for name in NEEDS if name not in PROTOCOLS)
def test_injected_and_natural_labels_are_on_the_right_step(name):
    domain = system_keys(name) | {"rollouts": 2}
    runner = make_runner(scripted_model(), TASK, domain, ["wrong_number"], judges={"models": []})
    check_labels(name, asyncio.run(all_stages(runner)))


@pytest.mark.parametrize("relayed", [True, False], ids=["relayed", "translated"])
@each_of(PROTOCOLS)
def test_labels_on_a_server_that_wants_its_signatures_back(name, relayed):
    domain = system_keys(name) | {"rollouts": 2}
    with ProtocolServer(scripted_model(), PROTOCOLS[name] if relayed else "chat") as server:
        recipe = {"models": {"worker": server.model}, "judges": {"models": []}}
        done = on_server(make_runner(None, TASK, domain, ["wrong_number"], **recipe), all_stages)
    assert server.refusals == []
    check_labels(name, done)
    protocols = {m.provider.protocol for m in done["rollouts"].runs[0].tape[0].request.messages}
    assert protocols == {PROTOCOLS[name]}


def check_labels(name, done):
    assert [error for bundle in done.values() for error in bundle.errors] == []
    runs = {run.id: run for run in done["rollouts"].runs + done["injections"].runs}
    labels = [case for case in cases_of(done) if case.confirmed]
    assert {case.origin for case in labels} == {"injected", "natural"}
    for case in labels:
        steps = runs[case.run_id].steps
        assert [step.agent for step in steps] == AGENTS[name]
        assert case.step == first_wrong_step(name, TASK["question"], [step.content for step in steps])


@each_of(NEEDS)
def test_a_server_error_after_the_tool_is_an_error(name):
    def failing(body):
        reply = scripted_model()(body)
        if "answer" in str(reply).lower():
            raise RunError("server", "HTTP 500")
        return reply

    run = asyncio.run(make_runner(failing, TASK, system_keys(name)).play("first")).run
    assert (run.outcome, run.error) == ("error", "server")


@each_of(NEEDS)
def test_the_step_limit_is_a_failure(name):
    run = asyncio.run(
        make_runner(scripted_model(), TASK, system_keys(name) | {"max_steps": 1}).play("first")
    ).run
    assert (run.outcome, run.feedback) == ("failure", "The agents used up their 1 steps.")


@each_of(NEEDS)
def test_two_calls_in_one_reply_are_taped_and_replayed(name):
    calls = iter([[("calculator", {"expression": "1 + 1"}), ("calculator", {"expression": "1 / 0"})]])

    def script(body):
        if "tools" not in body:
            return "1 + 1"
        return next(calls, [("final_answer", {"answer": "2"})] if name == "smolagents" else "2")

    runner = make_runner(script, TASK, system_keys(name))
    run = asyncio.run(runner.play("first")).run
    results = sorted(
        step.content.removeprefix("ValueError: ") for step in run.steps if step.kind == "tool_result"
    )
    # The graph calls its tool itself, once.
    assert results == (["2"] if name == "langgraph" else ["2", "division by zero."])
    again = asyncio.run(runner.play("again", Fork(run.tape, len(run.tape) - 1, run.tape[-1].action)))
    assert (again.run.outcome, again.run.answer, again.live_calls) == ("failure", run.answer, 0)
