import asyncio
import json
import random
import shutil

import pytest

from misstep.records import Task
from misstep.worlds.shop.tasks import generate
from support.cases import cases_of
from support.runner import all_stages, make_runner

TASK = Task("t", "What is 6 times 7?", "42")


def team(topology, *agents, **keys):
    listed = [agent if isinstance(agent, dict) else {"name": agent, "prompt": agent} for agent in agents]
    return {"team": {"topology": topology, "agents": listed} | keys}


def run_of(script, domain):
    return asyncio.run(make_runner(script, TASK, domain).play("s")).run


def who(body):
    return body["messages"][0]["content"].split("\n")[0]


def view(body):
    return body["messages"][-1]["content"]


def test_a_single_agent_loops_over_its_tools():
    agent = {"name": "solo", "prompt": "solo", "tools": ["calculator"], "turns": 3}
    done = run_of(
        lambda b: "42" if view(b) == "calculator: 42" else "calculator(6 * 7)", team("single", agent)
    )
    assert ([step.kind for step in done.steps], done.outcome) == (
        ["tool_call", "tool_result", "message"],
        "success",
    )
    endless = run_of(lambda body: "calculator(6 * 7)", team("single", agent))
    assert (endless.outcome, len(endless.steps)) == ("failure", 6)


def test_an_orchestrator_hands_out_work():
    def script(body):
        if who(body) == "lead":
            return "Answer: 42" if "clerk: 42" in view(body) else "**Clerk:** multiply 6 by 7"
        return "42" if view(body).endswith("lead: multiply 6 by 7") else "what?"

    done = run_of(script, team("orchestrator", "lead", "idler", "clerk"))
    assert ([step.agent for step in done.steps], done.outcome) == (["lead", "clerk", "lead"], "success")
    endless = run_of(lambda body: "clerk: again 42", team("orchestrator", "lead", "clerk", rounds=2))
    assert (endless.outcome, len(endless.steps)) == ("failure", 5)


def test_a_debate_ends_in_a_vote_and_hides_the_current_round():
    views = []

    def script(body):
        views.append(view(body))
        return {"a": "Answer: 41", "b": "So the answer is 42.", "c": "Answer: 42"}[who(body)]

    done = run_of(script, team("debate", "a", "b", "c", rounds=2))
    assert (done.outcome, len(done.steps)) == ("success", 6)
    assert views[:3] == [TASK.question] * 3 and "a: Answer: 41" in views[3]


def test_a_review_loops_until_approval():
    def script(body):
        if who(body) == "writer":
            return "6 * 7" if "wrong sign" in view(body) else "6 + 7"
        return "APPROVE" if view(body).endswith("42") else "I do not approve: wrong sign"

    done = run_of(script, team("review", "writer", "reviewer", test="calculator"))
    assert [step.agent for step in done.steps] == ["writer", "tool:calculator", "reviewer"] * 2
    assert done.answer == "6 * 7"


def labels_of(script, tasks, domain, faults, native=False):
    cases = []
    for task in tasks:
        runner = make_runner(script, task, domain | {"rollouts": 6}, faults, native, judges={"models": []})
        cases += [case for case in cases_of(asyncio.run(all_stages(runner))) if case.confirmed]
    return {(case.origin, case.step) for case in cases}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_the_code_domain_yields_labels():
    hidden = '{"setup": "", "tests": "assert add(2, 3) == 5"}'
    task = Task("c", "Write add(a, b).", "def add(a, b):\n    return b + a", "{}", hidden)

    def script(body):
        if who(body).startswith("Reply APPROVE"):
            return "APPROVE"
        return f"```python\ndef add(a, b):\n    return a {random.Random(body['seed']).choice('+*')} b\n```"

    domain = {"team": {"bundled": "code", "test": None}, "grader": "tests"}
    assert labels_of(script, [task], domain, ["code_mutation"]) == {("natural", 0), ("injected", 0)}


def test_the_search_domain_yields_labels():
    texts = {"Oslo": "Oslo lies in Norway.", "Bern": "A city."}
    context = json.dumps({"paragraphs": [{"title": title, "text": text} for title, text in texts.items()]})

    def script(body):
        if who(body).startswith("Look up"):
            return (
                "Found it."
                if view(body).startswith("search:")
                else random.Random(body["seed"]).choice(["search(Oslo)", "No idea."])
            )
        return "Answer: Norway" if "lies in Norway" in view(body) else "Answer: Sweden"

    task = Task("s", "Where is Oslo?", "Norway", context)
    assert labels_of(script, [task], {"team": "search", "grader": "f1"}, ["empty_result"]) == {
        ("natural", 0),
        ("injected", 1),
    }


def test_the_support_domain_yields_labels():
    task = next(t for n in range(99) if len(json.loads((t := generate(0, n)).hidden)["calls"]) == 1)
    [call] = json.loads(task.hidden)["calls"]

    def script(body):
        acts = body["messages"][-1]["role"] != "tool" and random.Random(body["seed"]).random() < 0.6
        return [(call["name"], call["arguments"])] if acts else "It is done."

    found = labels_of(script, [task], {"team": "support", "grader": "support"}, ["early_stop"], native=True)
    assert ("natural", 0) in found
