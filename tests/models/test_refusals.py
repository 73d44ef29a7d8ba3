"""Which refusals cost one run, which only slow a build, and which stop it. The words are the providers'."""

import json

import pytest
from aiohttp import web

from misstep.models import client, retry, throttle
from misstep.records.errors import MisstepError, RunError
from support import providers
from support.endpoints import ask
from support.server import ScriptedServer

QUOTA = "You exceeded your current quota, please check your plan and billing details."


def said(message, **more):
    return {"error": {"message": message} | more}


def gemini(*quota_ids):
    details = [{"violations": [{"quotaId": name}]} for name in quota_ids]
    return [said(QUOTA, code=429, status="RESOURCE_EXHAUSTED", details=details)]


def refusing(status, body, times=1):
    replies = [web.Response(status=status, text=json.dumps(body)) for _ in range(times)]
    return ScriptedServer(lambda body: replies.pop() if replies else "ok")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)
    monkeypatch.setattr(throttle, "LONGEST_GAP", 0.001)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, said(QUOTA, type="insufficient_quota", code="insufficient_quota")),
        (429, said("", code="credit_balance_exhausted")),
        (429, said("", code="project_spend_limit_exceeded")),
        (400, said("Billing hard limit has been reached", code="billing_hard_limit_reached")),
        (400, said("Your credit balance is too low to access the Anthropic API.")),
        (400, said("You have reached your specified API usage limits.")),
        (402, said("Insufficient Balance")),
        (403, said("Key limit exceeded (total limit).", code=403)),
        (429, [said("Your prepayment credits are depleted.", status="RESOURCE_EXHAUSTED")]),
        (429, gemini("GenerateRequestsPerDayPerProjectPerModel-FreeTier")),
        (429, {"error": "Your team has either used all available credits or reached its monthly limit."}),
        (200, said("This request requires more credits, or fewer max_tokens.", code=402)),
    ],
)
def test_out_of_credit_stops_the_build(status, body):
    with refusing(status, body) as server, pytest.raises(MisstepError, match="out of credit"):
        ask(server)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, gemini("GenerateRequestsPerMinutePerProjectPerModel-FreeTier")),
        (429, gemini()),
        (429, [said("Resource has been exhausted (e.g. check quota).", status="RESOURCE_EXHAUSTED")]),
        (
            429,
            said("Rate limit reached on requests per min (RPM). Add a payment method at /account/billing."),
        ),
        (429, said("You have exceeded your rate limit quota. See your plan and billing details.")),
        (429, {"object": "error", "message": "Requests rate limit exceeded"}),
        (200, said("Rate limit exceeded", code=429)),
    ],
)
def test_a_rate_limit_uses_up_no_attempt(status, body):
    with refusing(status, body, times=3) as server:
        assert ask(server, attempts=1).text == "ok"


def test_a_rate_limit_that_never_ends_stops_the_build(monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0)
    with refusing(429, said("Slow down"), 9) as server, pytest.raises(MisstepError, match="accepted no"):
        ask(server)


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (403, said('Your input was flagged for "violence".', code=403), "refused"),
        (403, "<html>Sorry, you have been blocked</html>", "refused"),
        (200, said("Your input was flagged.", code=403), "refused"),
        (200, said("Invalid prompt", code="invalid_prompt"), "refused"),
        (429, said("Request too large on tokens per min (TPM): Limit 30000."), "context_overflow"),
        (
            400,
            said("Provider returned error", metadata={"raw": "prompt is too long: 200082 tokens"}),
            "context_overflow",
        ),
    ],
)
def test_a_refusal_of_one_input_costs_one_run(status, body, kind):
    with refusing(status, body) as server, pytest.raises(RunError) as raised:
        ask(server)
    assert (raised.value.kind, len(server.requests)) == (kind, 1)


@pytest.mark.parametrize(
    "body",
    [
        said("Provider returned error", code=502),
        {"choices": [{"message": {"content": "Half an ans"}} | said("Provider disconnected", code=502)]},
        {"choices": [{"message": {"content": "Half an ans"}, "finish_reason": "error"}]},
    ],
)
def test_an_error_in_a_200_is_retried(body):
    with refusing(200, body) as server:
        assert ask(server).text == "ok"


def test_a_refusal_of_every_request_stops_the_build_whatever_its_words():
    class Suspended(providers.Provider):
        def check(self, body):
            self.suspended = getattr(self, "suspended", False) or body["messages"][0]["content"] == "go"
            if self.suspended:
                raise providers.openai_error(403, "Please top up, sk-0123456789.")

    with Suspended() as server, pytest.raises(MisstepError, match="refuses every request") as raised:
        ask(server, key="sk-0123456789")
    assert "sk-0123456789" not in str(raised.value)
