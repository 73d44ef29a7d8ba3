"""A user's own agent that is changed for the better, and now raises on some tasks."""

import json
import sys
import uuid

import pytest

from misstep.analysis.retest.prepare import prepare
from misstep.pipelines.cli import retest as command
from misstep.pipelines.projects import load_agents
from misstep.records.errors import InputError, MisstepError, RunError
from misstep.report.page import write_page
from support import cli, sums
from support.releases import NO_SERVER, release_of
from support.weaknesses import ONLY_NATURAL, retest

AGENT = """
import json, urllib.request


def run(task, base_url):
    if int(task.id) in {broken!r}:
        raise KeyError("plums")
    messages = [{{"role": "system", "content": {prompt!r}}}, {{"role": "user", "content": task.question}}]
    body = json.dumps({{"model": "worker", "messages": messages}}).encode()
    reply = json.load(urllib.request.urlopen(base_url + "/chat/completions", body))
    return reply["choices"][0]["message"]["content"]
"""


def careless(body):
    prompt, question = (message["content"] for message in body["messages"])
    if body["seed"] % 2 and "Check" not in prompt:
        return f"Answer: {1000 + body['seed'] % 30}"
    return f"Answer: {eval(sums.expression(sums.right_plan(question)))}"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A release of 12 tasks, and what changes its agent."""
    folder = tmp_path_factory.mktemp("crashes")

    def write(prompt, broken=()):
        module = f"agent_{uuid.uuid4().hex}"
        domain = {"system": f"{module}:run", "tools": "live", "rollouts": 2}
        recipe = cli.write_recipe(folder, NO_SERVER, 12, domain=domain, **ONLY_NATURAL)
        (folder / f"{module}.py").write_text(AGENT.format(prompt=prompt, broken=broken))
        return recipe

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        yield release_of(write("Solve it."), folder / "out", careless), write


@pytest.mark.parametrize("broken", [(3, 7), tuple(range(12))])
def test_a_new_crash_is_worse_and_fails_the_command(own, broken, tmp_path):
    release, write = own
    recipe = write("Check.", broken)
    result = retest(release, recipe, careless)
    found = json.loads(json.dumps(command._as_json(result)))
    assert found["verdict"] == "worse"
    assert "KeyError" in found["crashes"][0]["detail"]
    with pytest.raises(MisstepError, match="crashes where the old one does not") as raised:
        command._check(result, command.FailOn.worse)
    assert raised.value.exit_status == 1
    page = tmp_path / "retest.html"
    write_page("retest", page, result=result, ready=prepare(release, load_agents, recipe), stopped="")
    assert 'id="crash"' in page.read_text()


def test_an_agent_that_raises_because_the_server_is_down_has_not_crashed(own):
    def down(body):
        if "Check" in body["messages"][0]["content"]:
            raise RunError("server", "HTTP 503")
        return careless(body)

    release, write = own
    with pytest.raises(MisstepError, match=r"no verdict.*server: HTTP 503"):
        retest(release, write("Check."), down)


def test_the_gate_decides_the_exit_status(own):
    release, write = own
    command._check(retest(release, write("Check."), careless, margin=0.3), command.FailOn.worse)
    short = retest(release, write("Solve this."), careless, margin=0.05, max_pairs=8)
    with pytest.raises(MisstepError, match="The gate is not passed"):
        command._check(short, command.FailOn.worse)


@pytest.mark.parametrize("margin", [0, -0.1, 1, 10, float("nan")])
def test_a_margin_that_is_no_share_is_refused(own, margin):
    release, write = own
    with pytest.raises(InputError, match="--margin"):
        prepare(release, load_agents, write("Check."), margin=margin)
