"""What is sent to a server that refuses fields or reasons, and which of its replies are the agent's."""

import asyncio

import pytest
from aiohttp import web

from misstep.models import retry
from misstep.models.caller import Budget, Caller, Models
from misstep.models.protocols.chat import json_format, make_request
from misstep.recipe.models import REASONING_SECONDS
from misstep.records import Message
from misstep.records.errors import RunError
from support import providers, sums
from support.endpoints import ask, on_server, with_model
from support.provider_protocols import AnthropicMessages
from support.providers import Provider, openai_error
from support.runner import make_runner
from support.server import MODEL, ScriptedServer, completion, error

GO = [Message.of("user", "go")]


def seed(body):
    return f"drew {body['seed']}"


def failure(server, request=None, **settings):
    with pytest.raises(RunError) as raised:
        ask(server, request, **settings)
    return raised.value


def notes(server, **settings):
    async def found(model):
        return model.engine.abilities.notes(model.spec)

    return with_model(server.url, found, **settings)


def test_refused_fields_are_left_out_or_renamed():
    with providers.OpenAI(lambda body: "one\ntwo") as server:
        assert ask(server, make_request(GO, stop=["\n"], max_tokens=30)).text == "one"
    assert server.requests[0].keys() == {"model", "messages", "seed", "max_completion_tokens"}
    assert server.requests[0]["max_completion_tokens"] == 16_384


def test_extra_and_drop_have_the_last_word():
    with providers.AnthropicChat(seed) as server:
        ask(server, extra={"top_p": 0.5, "stop": ["END"]}, drop=["seed", "max_tokens"])
    assert server.requests == [
        {"model": MODEL, "top_p": 0.5, "stop": ["END"], "messages": [{"role": "user", "content": "go"}]}
    ]


def test_a_limit_in_extra_replaces_an_agents_own():
    extra = {"max_completion_tokens": 200}
    with providers.OpenAI(seed) as server:
        cut = failure(server, make_request(GO, max_tokens=60), extra=extra)
    assert cut.kind == "token_limit"
    assert cut.detail.endswith("Raise models.worker.extra.max_completion_tokens, which is 200")


@pytest.mark.parametrize(
    ("request_", "settings", "key"),
    [
        (make_request(GO), {"max_tokens": 200}, "models.worker.max_tokens"),
        (make_request(GO, (), "judges.max_tokens", max_tokens=200), {}, "judges.max_tokens"),
    ],
)
def test_a_limit_that_the_user_set_is_kept_and_named(request_, settings, key):
    with providers.Vllm(seed) as server:
        assert failure(server, request_, **settings).detail.endswith(f"Raise {key}, which is 200")
    assert [body["max_tokens"] for body in server.requests] == [200]


def test_a_thinking_budget_gets_a_limit_above_it():
    extra = {"thinking": {"type": "enabled", "budget_tokens": 20_000}}
    with AnthropicMessages(seed) as server:
        assert ask(server, protocol="messages", extra=extra).text.startswith("drew")
    assert server.requests[0]["max_tokens"] == 40_000


class LateThinker(providers.Vllm):
    """It does not reason about a greeting, and allows 5,000 tokens at most."""

    def check(self, body):
        self.reasons = body["messages"][0]["content"] != "Hi"
        if body["max_tokens"] > 5000:
            raise openai_error(400, "max_tokens is too large. This model supports at most 5000.")


def test_reasoning_that_shows_late_gets_room_and_time():
    async def work(model):
        request = make_request(GO, stop=["\n"], max_tokens=30)
        action = await Caller(Models({"worker": model})).ask("worker", request, 0)
        return action.text[:4], model.endpoint.client.timeout

    with LateThinker(seed) as server:
        assert with_model(server.url, work) == ("drew", REASONING_SECONDS)
    assert [body["max_tokens"] for body in server.requests] == [30, 4096]


def test_reasoning_that_shows_only_in_the_count_is_noticed():
    with providers.AnthropicChat(seed) as server:
        assert notes(server)[-1].startswith("reasons, so its replies may take 16,384 tokens")


class VllmWithoutParser(providers.Vllm):
    """The chat template opens the think tag, and the reasoning stays in the text."""

    def add_own_fields(self, draw, message, usage):
        closed = "</think>\n\n" if draw.text or draw.calls else ""
        message["content"] = draw.thought + closed + draw.text


def test_reasoning_inside_a_tag_that_the_template_opened_is_no_answer():
    with VllmWithoutParser(lambda body: "one\ntwo") as server:
        assert ask(server, make_request(GO, stop=["\n"], max_tokens=30)).text.endswith("</think>\n\none")
        # This limit cuts the greeting too, which then shows no tag.
        assert failure(server, max_tokens=50).kind == "token_limit"
        server.share, server.mishaps = 1, ["only_reasoning"]
        assert failure(server).kind == "empty_reply"


@pytest.mark.parametrize(
    ("mishap", "kind"),
    [("endless", "token_limit"), ("only_reasoning", "empty_reply"), ("garbled", "garbled_reply")],
)
def test_what_the_server_did_is_an_error(mishap, kind):
    with providers.Vllm(lambda body: [("f", {})], share=1) as server:
        server.mishaps = [mishap]
        assert failure(server).kind == kind


def test_a_reply_that_was_emptied_is_an_error_with_stop_strings_too():
    with ScriptedServer(lambda body: completion("", completion_tokens=9)) as server:
        assert failure(server, make_request(GO, stop=["\n"])).kind == "empty_reply"


def test_an_answer_that_was_cut_after_it_began_is_the_agents():
    with providers.Vllm(lambda body: "word " * 3000) as server:
        worker = {"engine": "endpoint", "url": server.url, "model": MODEL, "max_tokens": 2000}
        runner = make_runner(None, sums.task_rows(1)[0], {"team": "solo"}, models={"worker": worker})
        run = on_server(runner, lambda runner: runner.play("a")).run
    assert (run.outcome, [step.cut for step in run.steps]) == ("failure", [True])


def test_without_seeds_samples_differ_and_a_rerun_is_journalled():
    async def work(model):
        caller = Caller(Models({"worker": model}))
        return [(await caller.ask("worker", make_request(GO), sample)).text for sample in (1, 2, 3, 1, 2, 3)]

    with providers.Mistral(seed) as server:
        texts = with_model(server.url, work)
    assert len(set(texts)) == len(server.requests) == 3 and texts[:3] == texts[3:]


def test_a_refused_schema_is_given_in_the_prompt():
    with providers.DeepSeek(seed) as server:
        ask(server, make_request(GO, response_format=json_format({"type": "object", "title": "Verdict"})))
    assert server.requests[0]["response_format"] == {"type": "json_object"}
    assert "Verdict" in server.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("status", "said"),
    [(404, "No endpoints found that support tool use."), (500, "tools param requires --jinja flag")],
)
def test_tools_that_are_refused_with_an_odd_status_are_written_as_text(status, said, monkeypatch):
    class NoTools(Provider):
        def check(self, body):
            if "tools" in body:
                raise openai_error(status, said)

    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)
    with NoTools() as server:
        assert with_model(server.url, lambda model: asyncio.sleep(0, model.native_tools)) is False


def spend(server, tokens):
    """The usage at the point where the budget stopped the calls."""

    async def work(model):
        caller = Caller(Models({"worker": model}, Budget(tokens)))
        with pytest.raises(RunError, match="budget"):
            for sample in range(100):
                await caller.ask("worker", make_request(GO), sample)
        return caller.models.outbox.batch.spending["worker", ""]

    return with_model(server.url, work)


def test_a_budget_counts_thinking_that_shows_only_in_the_total():
    with providers.Gemini(seed) as server:
        usage = spend(server, 2000)
    assert usage.calls <= 4 and usage.completion_tokens > 1900 and usage.estimated_tokens == 0


@pytest.mark.parametrize("reported", [None, {"prompt_tokens": 7}, {"completion_tokens": 200}])
def test_a_budget_ends_on_estimates_of_what_is_not_reported(reported):
    choice = {"message": {"role": "assistant", "content": "word " * 160}, "finish_reason": "stop"}
    with ScriptedServer(lambda body: web.json_response({"choices": [choice], "usage": reported})) as server:
        usage = spend(server, 1000)
    assert usage.calls == 5
    assert usage.tokens - usage.estimated_tokens == 5 * sum((reported or {}).values())


def test_a_reply_from_another_model_is_not_used(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)
    choice = {"message": {"content": "ok"}, "finish_reason": "stop"}
    names = ["cheaper", f"acme/{MODEL}-2026-01-01", "cheaper", "cheaper", "cheaper"]

    def script(body):
        return web.json_response({"model": names.pop(0), "choices": [choice]}) if names else error(500, "")

    with ScriptedServer(script) as server:
        assert ask(server).text == "ok" and len(names) == 3
        assert "another model answered: 'cheaper'" in failure(server, attempts=2).detail
        assert ask(server, listed=False).text == "ok"
