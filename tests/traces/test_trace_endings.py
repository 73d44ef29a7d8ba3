"""An imported run is a failure only if the way it ended is known to be the agent's doing."""

import json

import pytest

from misstep.recipe.tasks import TraceSource
from misstep.traces.imported import Imported
from support.stored import FIXTURES

CASES = FIXTURES / "cases" / "traces"
USER, REPLY = {"role": "user", "content": "Count the bolts."}, {"role": "assistant", "content": "21"}
CHAT = [USER, REPLY]


def outcomes(folder, path, **keys):
    traces = Imported(TraceSource(paths=[path], assume_failed=True, **keys), folder)
    return [outcome for outcome, _ in traces.endings.values()]


def test_the_reported_cases():
    assert outcomes(CASES, "swe-harness-error.traj.json") == ["error"]
    assert outcomes(CASES, "inspect-not-the-agents.json") == ["error"]
    assert outcomes(CASES / "swebench-infra-failure", "runs", outcomes="report.json") == ["error"]


def swe(status):
    return [{"instance_id": "a", "trajectory": [], "history": CHAT, "info": {"exit_status": status}}]


def mini(status):
    ending = {"role": "exit", "content": "", "extra": {"exit_status": status}}
    return [{"trajectory_format": "mini-swe-agent-1.1", "messages": [*CHAT, ending]}]


def tau2(reason):
    return [{"task_id": 1, "messages": CHAT, "termination_reason": reason, "reward_info": {"reward": 0}}]


def sample(**fields):
    return [{"id": 1, "epoch": 1, "input": "Q", "messages": CHAT, "scores": {"a": {"value": "I"}}} | fields]


def completion(reason):
    return {"choices": [{"message": REPLY, "finish_reason": reason, "stop_reason": "</answer>"}]}


def called(response, messages=(USER,)):
    return [{"request": {"messages": messages}, "response": response}]


def claude(*more, reason="end_turn"):
    lines = [
        {"type": "user", "message": USER},
        {"type": "assistant", "message": REPLY | {"stop_reason": reason}},
    ]
    return [line | {"sessionId": "s"} for line in (*lines, *more)]


def codex(*payloads):
    kinds = {"message": "response_item", "turn_aborted": "event_msg"}
    payloads = [{"type": "message"} | each for each in (*CHAT, *payloads)]
    return [{"type": kinds[each["type"]], "payload": each} for each in payloads]


def spans(model, *later, root="OK"):
    def span(number, attributes, status):
        times = {"start_time": number + 1, "end_time": number + 2 if number else 99}
        ids = {"trace_id": "t", "span_id": f"s{number}", "parent_id": "s0" if number else None}
        return {"name": "n", "attributes": attributes, "status": {"status_code": status}} | times | ids

    inner = [span(2 * at + 1, *each) for at, each in enumerate([(model, "OK"), *later])]
    return [{"spans": [span(0, {}, root), *inner]}]


ASKS = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps([USER])}
OTEL = ASKS | {"gen_ai.output.messages": json.dumps([REPLY])}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "count"}
INFERENCE = {"openinference.span.kind": "LLM", "input.value": "Q", "output.value": "21"}
INTERRUPTED = {"type": "user", "message": {"role": "user", "content": "[Request interrupted by user]"}}
AGAIN = {"role": "assistant", "content": "22"}


def langfuse(reason):
    return [
        {
            "id": "g",
            "traceId": "t",
            "type": "GENERATION",
            "startTime": 1,
            "input": [USER],
            "output": completion(reason),
        }
    ]


def langsmith(reason):
    return [
        {
            "id": "g",
            "run_type": "llm",
            "start_time": 1,
            "inputs": {"messages": [USER]},
            "outputs": completion(reason),
        }
    ]


AGENTS_OWN = [
    *map(swe, ["submitted", "exit_cost", "submitted (exit_cost)", "exit_format", "exit_forfeit"]),
    *map(mini, ["Submitted", "LimitsExceeded", "RepeatedFormatError"]),
    *map(tau2, ["user_stop", "agent_stop", "max_steps", "too_many_errors"]),
    sample(limit={"type": "message"}, invalidation=None, output=completion("max_tokens")),
    [{"messages": CHAT, "exit_status": 0, "reward": 0}],
    called(completion("stop")),
    called(completion(None)),
    called(
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "21"}]}, "finishReason": "STOP"}]}
    ),
    claude({"type": "result", "subtype": "error_max_turns", "is_error": True}),
    claude({"type": "system", "subtype": "api_error"}, {"type": "assistant", "message": AGAIN}),
    claude(INTERRUPTED, {"type": "assistant", "message": AGAIN}),
    codex({"type": "turn_aborted"}, AGAIN),
    spans(OTEL | {"gen_ai.response.finish_reasons": ["stop"]}, (TOOL, "ERROR")),
    spans(OTEL, (ASKS, "ERROR"), (ASKS | {"gen_ai.output.messages": json.dumps([AGAIN])}, "OK")),
    spans(INFERENCE),
    langfuse("stop"),
    langsmith("stop"),
]
NOT_THE_AGENTS = [
    *map(swe, ["exit_api", "submitted (exit_error)", "exit_context", "a_new_status", None]),
    *map(mini, ["APIConnectionError", "KeyboardInterrupt"]),
    *map(tau2, ["infrastructure_error", "user_error", "a_new_reason"]),
    sample(limit={"type": "context"}),
    sample(limit={"type": "a_new_limit"}),
    sample(invalidation={"author": "reviewer"}),
    sample(invalidation={"author": "reviewer"}, scores={"a": {"value": "C"}}),
    sample(output=completion("content_filter")),
    [{"messages": CHAT, "exit_status": "early_exit", "target": False}],
    [{"messages": CHAT, "report": {"resolved": False, "error_eval": True}}],
    [{"messages": [USER, REPLY | {"response_metadata": {"finish_reason": "network_error"}}], "reward": 0}],
    [{"harbor": mini("RateLimitError"), "task_name": "a", "rewards": {"reward": 0}, "exception": None}],
    called(completion("network_error")),
    called(REPLY | {"stop_reason": "pause_turn"}),
    called(completion("stop")) + called({"status_code": 500}, [*CHAT, {"role": "user", "content": "Go on."}]),
    claude(reason="refusal"),
    claude(INTERRUPTED),
    claude({"type": "system", "subtype": "api_error"}),
    claude({"type": "result", "subtype": "error_during_execution"}),
    codex({"type": "turn_aborted"}),
    spans(OTEL, root="ERROR"),
    spans(OTEL, (ASKS, "ERROR")),
    spans(OTEL | {"gen_ai.response.finish_reasons": ["content_filter"]}),
    spans(INFERENCE, root="ERROR"),
    langfuse("sensitive"),
    langsmith("network_error"),
]


def written(folder, records, **keys):
    (folder / "runs.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return outcomes(folder, "runs.jsonl", **keys)


@pytest.mark.parametrize("records", AGENTS_OWN)
def test_an_ending_of_the_agents_own_is_a_failure(tmp_path, records):
    assert written(tmp_path, records) == ["failure"]


@pytest.mark.parametrize("records", NOT_THE_AGENTS)
def test_any_other_ending_is_an_error(tmp_path, records):
    assert written(tmp_path, records) == ["error"]


@pytest.mark.parametrize(
    ("status", "lists", "expected"),
    [
        ("submitted", ["unresolved_ids", "completed_ids", "submitted_ids"], "failure"),
        ("submitted", ["unresolved_ids", "a_new_problem_ids"], "error"),
        ("submitted", ["incomplete_ids"], "error"),
        ("exit_api", ["empty_patch_ids"], "error"),
        ("submitted (exit_error)", ["resolved_ids"], "success"),
    ],
)
def test_a_report_blames_no_run_that_broke(tmp_path, status, lists, expected):
    report = {"resolved_ids": []} | {name: ["a"] for name in lists}
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert written(tmp_path, swe(status), outcomes="report.json") == [expected]
