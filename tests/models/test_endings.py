"""A reply is the agent's only if the reason why it ended is known to say so."""

import pytest
from aiohttp import web

from misstep.models import retry
from misstep.models.protocols import PROTOCOLS
from misstep.records.errors import RunError
from misstep.records.messages import Finish
from support.endpoints import ask, on_server
from support.protocol_server import PATHS, ProtocolServer
from support.runner import make_runner
from support.systems import TASK, post, replay, runner_of

HALF = "There are 3 boxes, and each"


def body(protocol, reason, **more):
    if protocol == "chat":
        return {"choices": [{"message": {"content": HALF}, "finish_reason": reason} | more]}
    if protocol == "messages":
        return {"content": [{"type": "text", "text": HALF}], "stop_reason": reason}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": HALF}]}
    return {"output": [said], "incomplete_details": {"reason": reason}} | more


def server_of(protocol, *bodies):
    """Sends these, and then a whole answer."""
    left = list(bodies)
    return ProtocolServer(lambda view: web.json_response(left.pop(0)) if left else "Answer: 35", protocol)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)


@pytest.mark.parametrize("protocol", PATHS)
def test_the_usual_reasons_are_no_errors(protocol):
    whole = [
        None,
        "",
        "stop",
        "STOP",
        "eos",
        "eos_token",
        "end_turn",
        "COMPLETE",
        "function_call",
        "tool_use",
    ]
    expected = dict.fromkeys(whole, "end") | dict.fromkeys(["length", "MAX_TOKENS", "model_length"], "length")
    read = PROTOCOLS[protocol].read_reply
    assert {word: read(body(protocol, word), Finish()).finish.reason for word in expected} == expected


@pytest.mark.parametrize(
    ("protocol", "cut"),
    [
        *((protocol, body(protocol, word)) for protocol in PATHS for word in ("network_error", "new_word")),
        ("chat", body("chat", "stop", native_finish_reason="network_error")),
        ("responses", body("responses", None, status="cancelled")),
        ("responses", body("responses", "stop", status="incomplete")),
    ],
)
def test_any_other_reason_is_retried_and_then_an_error(protocol, cut):
    with server_of(protocol, cut, cut, cut) as server:
        with pytest.raises(RunError, match="after 2 attempts") as raised:
            ask(server, protocol=protocol, attempts=2)
        assert raised.value.kind == "server"
        assert ask(server, protocol=protocol).text == "Answer: 35"


@pytest.mark.parametrize("protocol", PATHS)
@pytest.mark.parametrize("reason", ["sensitive", "SAFETY", "content_filter", "refusal"])
def test_a_filtered_reply_is_refused(protocol, reason):
    with server_of(protocol, body(protocol, reason)) as server, pytest.raises(RunError) as raised:
        ask(server, protocol=protocol)
    assert raised.value.kind == "refused"


def paused_run(make, protocol="messages"):
    with server_of(protocol, body(protocol, "pause_turn")) as server:
        runner = make({"models": {"worker": server.model}})
        return runner, on_server(runner, lambda runner: runner.play("first")).run


def say(url, *messages):
    return post(f"{url}/messages", {"model": "worker", "max_tokens": 99, "messages": messages})


ASKED = {"role": "user", "content": "Count."}


def goes_on(task, url):
    paused = say(url, ASKED)
    assert paused["stop_reason"] == "pause_turn"
    return say(url, ASKED, {"role": "assistant", "content": paused["content"]})["content"][-1]["text"]


def asks_again(task, url):
    say(url, ASKED)
    return say(url, ASKED)["content"][-1]["text"]


def stops_there(task, url):
    return say(url, ASKED)["content"][-1]["text"]


def hands_it_on(task, url):
    return say(url, {"role": "user", "content": stops_there(task, url)})["content"][-1]["text"]


@pytest.mark.parametrize("system", [goes_on, asks_again])
def test_a_system_may_take_up_a_paused_turn(system):
    runner, run = paused_run(lambda recipe: runner_of(system, None, recipe=recipe))
    assert (run.outcome, replay(runner, run, 1).run.outcome) == ("success", "success")


@pytest.mark.parametrize("system", [stops_there, hands_it_on])
def test_a_paused_turn_that_is_taken_for_a_whole_one_is_an_error(system):
    _, run = paused_run(lambda recipe: runner_of(system, None, recipe=recipe))
    assert (run.outcome, run.error) == ("error", "server")
    assert "pause_turn" in run.feedback


@pytest.mark.parametrize("protocol", PATHS)
def test_a_teams_paused_turn_is_an_error(protocol):
    _, run = paused_run(
        lambda recipe: make_runner(None, TASK, {}, (), judges={"models": []}, **recipe), protocol
    )
    assert (run.outcome, run.error) == ("error", "server")


def test_a_judge_or_grader_gets_no_paused_turn():
    paused = body("messages", "pause_turn")
    with server_of("messages", paused) as server, pytest.raises(RunError, match="pause_turn"):
        ask(server, protocol="messages")
