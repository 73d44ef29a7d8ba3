"""A restart serves the prefix by position, to agents whose prompts or tools have changed."""

import asyncio
import json
import shutil
import sys
import uuid

import pytest

import misstep
from misstep.analysis.retest.prepare import prepare
from misstep.analysis.retest.situations import Order, Situation, fork_of, rehearse
from misstep.episodes.prefix import Fork
from misstep.pipelines.projects import load_agents
from misstep.records.errors import InputError
from support import cli
from support.ledger import KINDS, Books, Ledger, SavedLedger, play, results_in, team_with, with_code
from support.releases import release_of
from support.runner import requests_of
from support.systems import chat, runner_of, steps_of, tool_loop
from support.weaknesses import ONLY_NATURAL


def restart(runner, run, step, injected=False):
    fork = fork_of(Situation(run.id, "d", runner.task, step, injected), run.tape)
    return asyncio.run(runner.play("restart", fork)).run


def two_agents(first, second):
    def system(task, base_url):
        said = task.question
        for prompt in (first, second):
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": said}]
            said = chat(base_url, None, messages)["content"]
        return said

    return runner_of(system, lambda body: f"{body['messages'][0]['content']} {body['seed']}")


def test_agents_that_are_named_by_their_prompts_keep_their_places_when_those_change():
    run = play(two_agents("You are a planner.", "You are a solver."))
    changed = two_agents("You are a careful planner.", "Solve it.")
    again = restart(changed, run, 1)
    assert steps_of(again)[0] == steps_of(run)[0]
    (asked,) = requests_of(changed)
    assert [m["content"] for m in asked["messages"]] == ["Solve it.", run.steps[0].content]
    assert asyncio.run(changed.play("replay", Fork(run.tape, 1, None))).run.error == "divergence"


def test_a_rehearsal_finds_an_agent_that_has_gone_with_no_model_call(monkeypatch):
    monkeypatch.setattr("misstep.episodes.prefix.MAX_WAIT", 0.1)

    def named(*agents):
        return runner_of(
            lambda task, url: [chat(url, a, [{"role": "user", "content": "?"}]) for a in agents] and "", str
        )

    fork = Fork(play(named("planner", "solver")).tape, 1, None, by_position=True)
    for agents, error in [(("planner", "solver"), "budget"), (("solver",), "divergence")]:
        (ending,) = asyncio.run(rehearse(runner := named(*agents), Order(fork, ["s"])))
        assert (ending.error, requests_of(runner)) == (error, [])
    assert "step 0 (planner) never came" in ending.detail


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_tool_gives_the_result_that_the_agent_had_yet_to_answer(kind):
    def runner(unit):
        def weigh(name: str):
            return f"3{unit}"

        def script(body):
            return [("weigh", {"name": "a"})] if len(results_in(body)) < 2 else "Done."

        def system(task, base_url):
            return tool_loop(base_url, task.question, {"weigh": misstep.tool(weigh)})

        return with_code(
            script, **{"team": team_with(weigh)} if kind == "team" else {"system": system, "tools": kind}
        )

    changed = runner(" kg")
    assert not restart(changed, play(runner("")), 4).error
    (asked,) = requests_of(changed)
    assert results_in(asked) == ["3 kg" if kind == "live" else "3", "3 kg"]


@pytest.mark.parametrize("ledger", [Ledger, SavedLedger])
@pytest.mark.parametrize("kind", KINDS)
def test_the_environment_is_as_it_was_at_the_restart(kind, ledger):
    books = Books(kind, ledger)
    run = books.play("first")
    again = restart(books.runner, run, 4)
    assert (again.error, [name for _, name in books.graded[-1]]) == (None, ["a", "b", "c"])


def test_a_taped_reply_quotes_the_ids_of_the_restart():
    def runner(prompt):
        def system(task, base_url):
            ticket = str(uuid.uuid4())
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": ticket}]
            quoted = chat(base_url, "clerk", messages)["content"]
            chat(base_url, "checker", messages)
            return 35 if quoted == ticket else 0

        return runner_of(system, lambda body: body["messages"][-1]["content"])

    assert restart(runner("Be careful."), play(runner("Quote it.")), 1).outcome == "success"


def test_an_injected_fault_stays_in_place():
    books = Books("team")
    run = books.play("first")
    faulty = books.play("fault", run, 1, misstep.records.Action("nothing"))
    assert restart(books.runner, faulty, 1, injected=True).steps[1].content == "nothing"


AGENT = """
import json, pathlib, urllib.request

PROMPT = {prompt!r}


def run(task, base_url):
    messages = [{{"role": "system", "content": PROMPT}}, {{"role": "user", "content": task.question}}]
    body = json.dumps({{"model": "worker", "messages": messages}}).encode()
    reply = json.load(urllib.request.urlopen(base_url + "/chat/completions", body))
    return reply["choices"][0]["message"]["content"]
"""


def careless(body):
    wrong = body["seed"] % 2 and "Check" not in body["messages"][0]["content"]
    return f"Answer: {body['seed'] % 30 if wrong else 35}"


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A release of a user's own agent, and what writes that agent's folder."""
    module = f"agent_{uuid.uuid4().hex}"
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(name, prompt, url="http://127.0.0.1:1/v1", module=module):
        domain = {"system": f"{module}:run", "tools": "live", "rollouts": 6}
        recipe = cli.write_recipe(tmp_path / name, url, 1, domain=domain, **ONLY_NATURAL)
        (tmp_path / name / f"{module}.py").write_text(AGENT.format(prompt=prompt))
        return recipe

    return release_of(write("old", "Solve it."), tmp_path / "out", careless), write


def test_code_that_was_changed_in_place_is_never_run_as_the_old_recipe(own):
    release, write = own
    with pytest.raises(InputError, match=r"the code that built the release is not in .* --old"):
        prepare(release, load_agents, write("old", "Solve it. Check."))


def test_the_old_code_is_found_beside_the_new(own):
    release, write = own
    ready = prepare(release, load_agents, write("old", "Solve it. Check.", module=f"new_{uuid.uuid4().hex}"))
    assert [arm.recipe.domains["sums"].system[:3] for arm in (ready.old, ready.new)] == ["age", "new"]


def test_a_release_cannot_name_a_module_from_elsewhere(own, tmp_path):
    release, write = own
    copy = shutil.copytree(release.path, tmp_path / "copy")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["recipe"]["domains"]["sums"]["system"] = "this:run"
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="the code that built the release is not in"):
        prepare(misstep.Release.open(copy), load_agents, write("old", "Solve it."))
    assert "this" not in sys.modules
