"""A simulated user is taped and replayed, but never blamed or injected into."""

import asyncio
import json

import pytest

import misstep
from misstep.labelling.inject.fault import fault
from misstep.labelling.inject.options import options_in
from misstep.labelling.stages import run_stages
from misstep.records.errors import InputError
from support.cases import cases_of
from support.ledger import play, with_code
from support.runner import chain_of, requests_of, speaker
from support.systems import ask, chat


def garbled(site):
    return "bad"


FAULTS = [fault()(garbled), fault(kinds=["tool_result"])(garbled)]


def slipping(who):
    """The run is lost once anyone has said "bad"."""

    def script(body):
        if schema := body.get("response_format"):
            first = schema["json_schema"]["schema"]["properties"].get("step", {"enum": [0]})["enum"][0]
            verdict = {"step": first} if "decisive" not in json.dumps(schema) else {"decisive": True}
            return json.dumps({"reason": "It slipped.", "mode": "wrong_value"} | verdict)
        name, lines = speaker(body)
        if name == "closer":
            return "0" if "bad" in "".join(lines) else "35"
        return "bad" if name == who and body["seed"] % 4 == 0 else f"fine {body['seed'] % 3}"

    return script


def stages_of(who, role="user", **recipe):
    team = chain_of("customer", "clerk", "closer")
    runner = with_code(
        slipping(who), faults=FAULTS[:1], recipe=recipe, roles={"customer": role}, rollouts=24, **team
    )
    return asyncio.run(run_stages(runner))


def settled(stages, origin):
    cases = {case.run_id: case for case in cases_of(stages)}
    return [case for case in cases.values() if case.origin == origin]


@pytest.mark.parametrize("role", ["user", "environment"])
def test_a_run_that_no_agent_lost_is_unresolved_for_that_reason(role):
    stages = stages_of("customer", role, judges={})
    found = {(case.unresolved, case.confirmed, case.step) for case in settled(stages, "natural")}
    assert found == {(f"lost_by_{role}", False, None)}
    tried = {attempt.step for attempt in stages["injections"].attempts}
    success = next(run for run in stages["rollouts"].runs if run.outcome == "success")
    assert tried and tried <= {option.step for option in options_in(success, "", FAULTS, "s")} == {1, 2}
    steps = {vote.step for vote in stages["votes"].votes} - {None}
    assert steps and 0 not in steps


def test_an_agent_that_speaks_after_a_user_is_still_blamed():
    assert {(case.confirmed, case.step) for case in settled(stages_of("clerk"), "natural")} == {(True, 1)}


@pytest.mark.parametrize("tools", ["taped", "live"])
def test_a_tools_result_has_the_role_of_its_caller_whoever_spoke_last(tools):
    def script(body):
        text = body["messages"][-1]["content"]
        return [(text, {})] if text in ("phone", "till") else "35"

    def phone():
        return "rang"

    def till():
        return "opened"

    def system(task, base_url):
        for name, other, tool in [("customer", "clerk", phone), ("clerk", "customer", till)]:
            opening = {"role": "user", "content": tool.__name__}
            call = chat(base_url, name, [opening])
            ask(base_url, other, "Wait.")
            result = {
                "role": "tool",
                "tool_call_id": call["tool_calls"][0]["id"],
                "content": misstep.tool(tool)(),
            }
            chat(base_url, name, [opening, call, result])
        return "35"

    run = play(with_code(script, system=system, tools=tools, roles={"customer": "user"}))
    roles = {"customer": "user", "tool:phone": "user", "clerk": "agent", "tool:till": "agent"}
    assert {(entry.agent, entry.role) for entry in run.tape} == set(roles.items())
    places = {option.agent for option in options_in(run, "", FAULTS, "s")}
    assert places == ({"clerk", "tool:till"} if tools == "taped" else {"clerk"})


def test_an_unknown_agent_in_a_teams_roles_is_refused_before_any_call():
    runner = with_code(slipping(None), roles={"custmer": "user"}, **chain_of("customer", "closer"))
    with pytest.raises(InputError, match=r"no agent 'custmer'\. Did you mean 'customer'"):
        runner.domain.check([runner.task])
    assert not requests_of(runner)
