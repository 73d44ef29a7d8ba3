"""What is relayed, what is translated, and what is refused by name."""

import asyncio
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import orjson
import pytest

from misstep.agents.gateway import server as gateway
from misstep.episodes.prefix import Fork
from misstep.records.errors import InputError
from support.protocol_clients import ERRORS, NUMBERS, TALKS, Messages, Responses, on, played
from support.protocol_server import PATHS, ProtocolServer, Reply, prompt_tokens
from support.server import MODEL, error
from support.systems import post

CALL = [("add", {"a": 33, "b": 2})]
HELLO = [{"role": "user", "content": "Hello"}]
CACHE = {"cache_control": {"type": "ephemeral"}}


def one_sum(view):
    return "Answer: 35" if view["messages"][-1]["role"] == "tool" else Reply("One sum.", CALL)


def posting(client, body, replies=None, headers=None):
    def system(task, url):
        reply = post(f"{url}/{PATHS[client]}", {"model": "worker"} | body, headers)
        (replies if replies is not None else []).append(reply)
        return "35"

    return system


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("protocol", "given", "said"), [("responses", "input", "output"), ("messages", "messages", "content")]
)
def test_a_relay_changes_neither_the_history_nor_the_reply(protocol, given, said, streamed):
    talks, heard = [], []

    def system(task, url):
        talks.append(talk := TALKS[protocol](url, streamed))
        return talk.say("Add.", image=True).loop(heard, image=True)

    def parallel(view):
        return "Answer: 35" if view["messages"][-1]["role"] == "tool" else Reply("Two sums.", CALL * 2)

    with ProtocolServer(parallel, protocol) as server:
        assert played(server, system).outcome == "success"
    history = orjson.loads(orjson.dumps(talks[0].history[:-1], default=lambda block: block.to_dict()))
    sent = server.requests[1][given]
    for block in (block for turn in history for block in turn.get("content", ())):
        block.pop("parsed_output", None)
    assert sent == history[: len(sent)] and len(sent) == (3 if protocol == "messages" else 7)
    unset_left_out = [{k: v for k, v in each.items() if v is not None} for each in server.replies[0][said]]
    assert heard[0].raw == unset_left_out


class ByResponseId(Responses):
    previous = None

    def ask(self):
        return super().ask(previous_response_id=self.previous)

    def keep(self, reply):
        self.previous, self.history = reply.id, []


class ByReference(Responses):
    """As the Vercel AI SDK does: calls are written anew, and all else is referred to."""

    def keep(self, reply):
        for item in reply.output:
            if item.type == "function_call":
                self.history.append(item.model_dump(include={"type", "call_id", "name", "arguments"}))
            else:
                self.history.append({"type": "item_reference", "id": item.id})


class WithoutEncrypted(Responses):
    """It counts on the server to have stored the reasoning."""

    def keep(self, reply):
        self.history += [
            item.model_dump(exclude={"encrypted_content"}, exclude_none=True) for item in reply.output
        ]


@pytest.mark.parametrize("served", TALKS)
@pytest.mark.parametrize("kind", [ByResponseId, ByReference, WithoutEncrypted])
def test_what_a_client_leaves_to_the_server_is_filled_in(kind, served):
    def system(task, url):
        talk = kind(url)
        talk.say(task.question).loop([])
        return talk.say("Again.").loop([])

    async def twice(runner):
        run = (await runner.play("first")).run
        return run, await runner.play("again", Fork(run.tape, 3, None))

    with ProtocolServer(one_sum, served) as server:
        run, again = on(server, system, twice)
    assert (run.outcome, server.refusals, again.run.steps, again.live_calls) == ("success", [], run.steps, 2)
    assert [turn["content"] for turn in server.views[2]["messages"]][2:] == [
        "One sum.",
        "35",
        "Answer: 35",
        "Again.",
    ]


@pytest.mark.parametrize(
    "body",
    [
        {"input": "Go on.", "previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "resp_1"}]},
    ],
)
def test_an_id_from_elsewhere_is_an_error(body):
    with ProtocolServer(one_sum, "responses") as server:
        run = played(server, posting("responses", body))
    assert (run.error, server.requests) == ("system", [])
    assert "'resp_1'" in run.feedback


@pytest.mark.parametrize("served", TALKS)
@pytest.mark.parametrize("client", ["responses", "messages"])
def test_tokens_are_counted_by_the_server_where_it_can(client, served):
    counts = []

    def system(task, url):
        talk = TALKS[client](f"{url}/agents/solver").say(task.question)
        [(call_id, _, _)] = talk.ask().calls
        talk.history += talk.results([(call_id, "35")])
        counts.append(talk.count())
        return talk.ask().text

    with ProtocolServer(one_sum, served) as server:
        run = played(server, system)
    assert (len(run.steps), server.refusals) == (3, [])
    assert 20 < counts[0] < 200 if served == "chat" else counts == [prompt_tokens(server.views[1])]


@pytest.mark.parametrize("served", TALKS)
def test_a_stop_sequence_is_reported(served):
    heard = []

    def system(task, url):
        heard.append(Messages(url, streamed=True).say("Count.").ask(stop_sequences=["END"]))
        return "35"

    def script(view):
        return (
            Reply("1 2 ", stop="END") if {"stop", "stop_sequences"} & {*server.requests[-1]} else "1 2 END 3"
        )

    with ProtocolServer(script, served) as server:
        played(server, system)
    assert [(h.text, h.stop) for h in heard] == [("1 2 ", "END")]


LIKE_CLAUDE_CODE = {
    "model": "claude-sonnet-4-5",
    "max_tokens": 32000,
    "system": [{"type": "text", "text": "You are a coder."}, {"type": "text", "text": "Be brief."} | CACHE],
    "messages": [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Note."}, {"type": "text", "text": "Fix."} | CACHE],
        },
        {"role": "system", "content": "Plan first."},
    ],
    "tools": [{"name": "add", "input_schema": NUMBERS, "eager_input_streaming": True} | CACHE],
    "metadata": {"user_id": "someone"},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
}


@pytest.mark.parametrize("served", TALKS)
def test_a_request_like_claude_codes(served):
    replies, betas = [], {"anthropic-beta": "one-2025, two-2026"}
    system = posting("messages", LIKE_CLAUDE_CODE, replies, betas)
    with ProtocolServer(one_sum, served) as server:
        run = played(server, system, model_names={"claude-*": "worker"})
    assert (run.outcome, run.tape[0].model, replies[0]["model"]) == ("success", "worker", "claude-sonnet-4-5")
    texts = [turn["content"] for turn in server.views[0]["messages"]]
    assert texts == ["You are a coder.\n\nBe brief.", "Note.\n\nFix.", "Plan first."]
    [sent] = server.requests
    assert server.headers[0].get("anthropic-beta") == ("one-2025,two-2026" if served == "messages" else None)
    if served == "messages":
        assert sent | {"metadata": LIKE_CLAUDE_CODE["metadata"]} == LIKE_CLAUDE_CODE | {"model": MODEL}


def test_a_model_name_that_is_not_mapped_says_how_to_map_it():
    with (
        ProtocolServer(one_sum, "chat") as server,
        pytest.raises(InputError, match=r'model_names: {"claude-sonnet-4-5": worker}'),
    ):
        played(server, posting("messages", LIKE_CLAUDE_CODE), model_names={"gpt-*": "worker"})


def _said(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


LIKE_CODEX = {
    "instructions": "You are a coder.",
    "input": [_said("developer", "The sandbox is on."), _said("user", "Fix.")],
    "tools": [{"type": "namespace", "name": "sums", "description": "Sums.", "tools": [*Responses.TOOLS]}],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "a-session",
    "client_metadata": {"x-codex-installation-id": "a-machine"},
}


@pytest.mark.parametrize("served", TALKS)
def test_a_request_like_codexs(served):
    replies = []
    with ProtocolServer(one_sum, served) as server:
        run = played(server, posting("responses", LIKE_CODEX, replies))
    assert (run.outcome, [tool.name for tool in run.tape[0].request.options.tools]) == ("success", ["add"])
    [view] = server.views
    assert (
        "\n\n".join(turn["content"] for turn in view["messages"])
        == "You are a coder.\n\nThe sandbox is on.\n\nFix."
    )
    assert {key: replies[0]["output"][-1][key] for key in ("name", "namespace")} == {
        "name": "add",
        "namespace": "sums",
    }


def _holding(key, part):
    return {key: [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("client", "served", "body", "named"),
    [
        ("responses", "chat", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("responses", "chat", {"tools": [{"type": "custom", "name": "patch"}]}, "custom"),
        ("responses", "chat", {"tools": [*LIKE_CODEX["tools"], *Responses.TOOLS]}, "add"),
        ("responses", "messages", {"prompt": {"id": "pmpt_1"}}, "prompt"),
        ("responses", "chat", _holding("input", {"type": "input_file", "file_id": "f"}), "input_file"),
        ("responses", "responses", {"conversation": "conv_1"}, "conversation"),
        ("messages", "chat", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ("messages", "responses", _holding("messages", {"type": "document", "source": {}}), "document"),
        ("messages", "chat", {"context_management": {"edits": [{"type": "compact_1"}]}}, "compact_1"),
        ("messages", "messages", {"container": "container_1"}, "container"),
        ("chat", "messages", {"frequency_penalty": 1}, "frequency_penalty"),
        ("chat", "responses", _holding("messages", {"type": "input_audio"}), "input_audio"),
    ],
)
def test_what_cannot_be_sent_is_refused_by_name(client, served, body, named):
    hello = {"input" if client == "responses" else "messages": HELLO}
    with ProtocolServer(one_sum, served) as server, pytest.raises(InputError, match=f"'{named}'"):
        played(server, posting(client, hello | body))
    assert server.requests == []


@pytest.mark.parametrize(
    ("protocol", "history"),
    [
        (
            "messages",
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "unsigned"},
                    {"type": "text", "text": "Yes."},
                ],
            },
        ),
        ("responses", {"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": "unsigned"}),
    ],
)
def test_reasoning_that_was_translated_from_another_model_is_not_sent(protocol, history):
    body = {"input" if protocol == "responses" else "messages": [*HELLO, history, *HELLO]}
    with ProtocolServer(one_sum, protocol) as server:
        run = played(server, posting(protocol, body))
    assert (run.outcome, server.refusals) == ("success", [])


def held_until(released, reply):
    async def script(view):
        await asyncio.to_thread(released.wait, 60)
        return reply

    return script


@pytest.mark.parametrize(
    ("client", "sign"),
    [("chat", b": waiting"), ("responses", b"event: response.created"), ("messages", b"event: ping")],
)
def test_a_waiting_stream_shows_signs_of_life(client, sign, monkeypatch):
    monkeypatch.setattr(gateway, "KEEP_ALIVE_EVERY", 0.01)
    released, read = threading.Event(), []

    def system(task, url):
        body = {"model": "worker", "stream": True, "input" if client == "responses" else "messages": HELLO}
        connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
        connection.request("POST", f"{urlsplit(url).path}/{PATHS[client]}", orjson.dumps(body))
        response = connection.getresponse()
        read.append(response.readline().strip())
        released.set()
        read.append(response.read())
        connection.close()
        return "35"

    with ProtocolServer(held_until(released, "Answer: 35"), "chat") as server:
        assert played(server, system).outcome == "success"
    assert read[0] == sign and b"Answer: 35" in read[1]


@pytest.mark.parametrize("fails", [False, True], ids=["reply", "error"])
@pytest.mark.parametrize("client", TALKS)
def test_what_comes_after_the_wait_reaches_the_client(client, fails, monkeypatch):
    released, kind, seen = threading.Event(), gateway.ANSWERS[PATHS[client]], []
    keep_alive = kind.keep_alive
    monkeypatch.setattr(gateway, "KEEP_ALIVE_EVERY", 0.01)
    monkeypatch.setattr(kind, "keep_alive", lambda answer: (released.set(), keep_alive(answer))[1])

    def system(task, url):
        try:
            return TALKS[client](url, streamed=True).say("Go.").ask().text
        except ERRORS as problem:
            seen.append(str(problem))
            return "35"

    reply = error(400, "No such luck.") if fails else "Answer: 35"
    with ProtocolServer(held_until(released, reply), "chat") as server:
        run = played(server, system)
    assert (run.outcome, run.error) == (("error", "refused") if fails else ("success", None)), run.feedback
    assert ["No such luck." in each for each in seen] == [True] * fails
