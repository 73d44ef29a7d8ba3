"""Traces as their writers really store them. The files in fixtures/cases each stand for a kind."""

import io
import json
import shutil
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.reading import json_values
from misstep.recipe.tasks import TraceSource
from misstep.records.errors import InputError
from misstep.traces import Rejected, read_traces
from misstep.traces.imported import Imported
from support.stored import FIXTURES

CASES = FIXTURES / "cases" / "traces"
ASKED, CALL, SAID = "How many bolts are in bin 4?", 'count({"bin": 4})', "There are 21 bolts."
THREE = [CALL, "12", SAID]
USER, REPLY = {"role": "user", "content": ASKED}, {"role": "assistant", "content": SAID}


def texts(trace):
    return [step.content for step in trace.steps]


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def case(name):
    return list(read_traces([CASES / name]))


def imported(folder, **keys):
    traces = Imported(TraceSource(**{"paths": ["runs.jsonl"]} | keys), folder)
    return [traces[task.id] for task in traces.tasks], traces.rejected


@pytest.mark.parametrize(
    ("name", "steps", "outcome"),
    [
        ("two-instrumentors.json", THREE, "unknown"),
        ("anthropic-pair.json", THREE, "unknown"),
        ("hub-trajectory-column.jsonl", THREE, "failure"),
        ("responses-pair.json", THREE, "failure"),
        ("claude-code.jsonl", THREE, "unknown"),
        ("codex-rollout.jsonl", THREE, "unknown"),
        ("sharegpt.json", THREE, "unknown"),
        ("openhands-events.json", ['run({"command": "ls bin4 | wc -l"})', "12", SAID], "unknown"),
        ("langsmith.jsonl", [SAID], "unknown"),
        ("langfuse.json", [SAID], "unknown"),
        ("jaeger.json", [SAID], "unknown"),
        ("whowhen.parquet", ["Ask the counter.", SAID], "failure"),
        ("agentrx-magentic", ["Ask the counter.", SAID], "failure"),
        ("harbor-job", ["ls bin4 | wc -l", "12", "cat bin4/notes", "none", "12 bolts."], "success"),
    ],
)
def test_each_case_is_one_run(name, steps, outcome):
    (trace,) = case(name)
    assert (trace.question, texts(trace), trace.outcome) == (ASKED, steps, outcome)


def test_speakers_ids_and_labels_of_the_cases():
    assert [step.agent for step in case("two-instrumentors.json")[0].steps] == [
        "Clerk",
        "tool:count",
        "Clerk",
    ]
    (team,), (trial,), (spans,) = map(case, ("agentrx-magentic", "harbor-job", "arguments-on-tool-span.json"))
    assert (team.task_id, team.steps[team.label.step].agent, trial.task_id) == ("run-1", "WebSurfer", "bolts")
    assert (spans.steps[0].content, spans.steps[0].agent, spans.final_answer) == (CALL, "clerk", "21")
    assert "3 bags of 4 bolts" in case("whowhen-longer-task.json")[0].question
    query, result, answer = texts(case("anthropic-server-tool.json")[0])
    assert "bin 4 bolts" in query and "Bin 4 holds 12" in result and answer == SAID


def test_tau2_has_its_rewards_and_the_users_calls(read):
    runs = case("tau2-simulations.jsonl") + case("tau2-results.json")
    assert [(run.task_id, run.outcome) for run in runs] == [("1", "success"), *[("2", "failure")] * 2]
    assert (runs[0].steps[4].kind, runs[0].steps[4].content) == ("user", 'open_bin({"bin": 4})')
    broken = (CASES / "tau2-results.json").read_text().replace("user_stop", "infrastructure_error")
    assert read(broken)[0].outcome == "error"


GEMINI = {
    "contents": [
        {"parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"functionCall": {"name": "count", "args": {"bin": 4}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "count", "response": 12}}]},
    ]
}
BEDROCK = [
    {"role": "user", "content": [{"text": ASKED}]},
    {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "count", "input": {"bin": 4}}}]},
    {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "12"}]}}]},
]
CHAT = json.loads((CASES / "hub-trajectory-column.jsonl").read_text())["trajectory"][:3]
ITEMS = json.loads((CASES / "responses-pair.json").read_text())["request"]
THOUGHTS = {
    "gemini": (
        GEMINI,
        {"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"text": SAID}]}}]},
    ),
    "bedrock": (
        {"messages": BEDROCK},
        {
            "output": {
                "message": {
                    "role": "assistant",
                    "content": [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, {"text": SAID}],
                }
            }
        },
    ),
    "anthropic": (
        {"messages": CHAT},
        REPLY | {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": SAID}]},
    ),
    "batch": (
        {"body": {"messages": CHAT}},
        {"status_code": 200, "body": {"choices": [{"message": REPLY | {"reasoning_content": "Hm."}}]}},
    ),
    "ollama": ({"messages": CHAT}, {"message": REPLY | {"thinking": "Hm."}}),
    "responses": (
        ITEMS,
        {"output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}, REPLY]},
    ),
}


@pytest.mark.parametrize("provider", THOUGHTS)
def test_each_providers_pair_keeps_its_response_and_its_reasoning(read, provider):
    request, response = THOUGHTS[provider]
    (trace,) = read({"request": request, "response": response})
    assert (texts(trace), trace.final_answer) == ([CALL, "12", f"<think>Hm.</think>\n{SAID}"], SAID)
    assert trace.steps[1].agent == "tool:count"


def test_a_log_of_every_call_is_one_run(read):
    calls = [(CHAT[:1], CHAT[1]), (CHAT, REPLY)]
    pairs = [
        {"request": {"messages": sent}, "response": {"choices": [{"message": got}]}} for sent, got in calls
    ]
    assert [texts(trace) for trace in read(lines(*pairs))] == [THREE]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"request": {"messages": CHAT}, "response": {"reply": SAID}}, "response is in no form"),
        ({"request": {"messages": CHAT}, "response": {"choices": [{"delta": {}}]}}, "piece of a stream"),
        ({"request": ITEMS | {"previous_response_id": "r"}, "response": {}}, "stored at the provider"),
        ({"messages": [USER, {"role": "assistant", "body": SAID}]}, "no `content`, only body, role"),
        ({"messages": [USER, REPLY | {"content": [{"type": "plan", "steps": 3}]}]}, "unknown type 'plan'"),
        ({"messages": [USER, REPLY | {"content": [{"type": "text", "Text": SAID}]}]}, "only 'Text'"),
        ({"request": {"input": [USER, {"type": "item_reference"}]}}, "unknown type 'item_reference'"),
    ],
)
def test_a_record_that_is_half_understood_is_set_aside(read, record, reason):
    (rejected,) = read(record)
    assert reason in rejected.reason


@pytest.mark.parametrize("name", ["claude-code.jsonl", "codex-rollout.jsonl"])
def test_a_log_with_a_damaged_line_is_never_read_without_it(read, name):
    log = (CASES / name).read_text().splitlines()
    log[2] = log[2][:-20]
    assert {type(each) for each in read("\n".join(log))} == {Rejected}


def test_a_log_is_never_read_without_a_message_of_an_unknown_type(read):
    log = [json.loads(line) for line in (CASES / "claude-code.jsonl").read_text().splitlines()]
    reply = next(line for line in log if line["type"] == "assistant")
    reply["type"], reply["message"]["role"] = "Assistant", "assistant"
    found = read(lines(*log))
    assert {type(each) for each in found} == {Rejected}
    assert any("unknown type 'Assistant'" in each.reason for each in found)


def test_claude_codes_blocks_join_and_its_subagents_part(read):
    def line(uuid, role, content, reply=None, **more):
        return {
            "type": role,
            "uuid": uuid,
            "sessionId": "s",
            "message": {"id": reply, "content": content},
        } | more

    def call(name):
        return [{"type": "tool_use", "id": name, "name": name, "input": {}}]

    main, subagent = read(
        lines(
            {"type": "summary", "summary": "Bolts"},
            line("0", "user", "Caveat.", isMeta=True),
            line("1", "user", "<command-name>/model</command-name><command-args></command-args>"),
            line("2", "user", ASKED),
            line("3", "assistant", call("a"), "m"),
            line("4", "user", "Count them.", isSidechain=True),
            line("5", "assistant", "12", isSidechain=True, parentUuid="4"),
            line("6", "user", [{"type": "tool_result", "tool_use_id": "a", "content": "12"}]),
            line("7", "assistant", call("b"), "m"),
            line("8", "assistant", "API Error: 529", isApiErrorMessage=True),
        )
    )
    assert (main.question, texts(main), main.outcome) == (ASKED, ["a({})\nb({})", "12"], "error")
    assert (subagent.question, texts(subagent)) == ("Count them.", ["12"])


def span(name, start, end, parent="", **attributes):
    tags = {key.replace("_", "."): value for key, value in attributes.items()}
    return {
        "traceId": "t",
        "id": name,
        "parentId": parent,
        "name": name,
        "timestamp": start,
        "duration": end - start,
        "tags": tags,
    }


def chat_span(name, start, end, sent, reply, parent=""):
    said = {"gen_ai.input.messages": json.dumps(sent), "gen_ai.output.messages": json.dumps([reply])}
    return span(name, start, end, parent) | {"tags": said if reply else {"gen_ai.operation.name": "chat"}}


def test_zipkins_spans_where_a_model_span_outlasts_its_tool_or_sums_up_others(read):
    tool = span("t", 3, 4, "one") | {"tags": {"gen_ai.operation.name": "execute_tool", "gen_ai.output": "12"}}
    calls = [chat_span("one", 2, 5, CHAT[:1], CHAT[1], "all"), chat_span("two", 6, 7, CHAT, REPLY, "all")]
    assert texts(read([[tool, *calls, chat_span("all", 1, 8, CHAT[:1], REPLY)]])[0]) == THREE
    (rejected,) = read([[chat_span("one", 2, 5, [], None), calls[1]]])
    assert "has no reply, so a step is missing" in rejected.reason


def test_phoenixs_rows(read):
    row = {"name": "llm", "span_kind": "LLM", "context.trace_id": "t", "context.span_id": "s"}
    row |= {
        f"attributes.llm.{n}_messages": [{f"message.{k}": v for k, v in m.items()}]
        for n, m in (("input", USER), ("output", REPLY))
    }
    assert texts(read(lines(row))[0]) == [SAID]


def test_a_harbor_job_has_a_run_for_each_trial_and_no_failure_by_an_exception(tmp_path):
    results = {
        "a": {"verifier_result": {"rewards": {"reward": 0}}},
        "b": {"exception_info": {"exception_type": "RuntimeError"}},
        "c": {},
    }
    for name, result in results.items():
        trial = shutil.copytree(CASES / "harbor-job" / "bolts__x1", tmp_path / f"{name}__1")
        (trial / "result.json").write_text(json.dumps(result))
        (trial / "verifier" / "reward.txt").write_text("0\n")
    for path in tmp_path.glob("c__1/agent/*.json"):
        path.unlink()
    (tmp_path / "result.json").write_text('{"n_total_trials": 3}')
    runs, (rejected,) = imported(tmp_path, paths=["."], assume_failed=True)
    assert [(run.task_id, run.outcome) for run in runs] == [("a", "failure"), ("b", "error")]
    assert "no agent/trajectory.json" in rejected.reason


RECORDS = [
    {"run": {"log": json.dumps([USER, REPLY])}, "meta": [{"name": f"t{n}"}], "score": n} for n in (0, 1)
]
NAMED = {"messages": "run.log", "task_id": "meta.0.name"}


def test_a_recipe_names_the_fields_in_json_and_in_parquet(tmp_path):
    (tmp_path / "runs.jsonl").write_text(lines(*RECORDS, {"run": {}}))
    pq.write_table(pa.Table.from_pylist([*RECORDS, {"run": {}}]), tmp_path / "runs.parquet")
    for path in ("runs.jsonl", f"file://{tmp_path}/runs.parquet"):
        runs, (rejected,) = imported(tmp_path, paths=[path], outcome="score", **NAMED)
        assert [(run.task_id, run.outcome) for run in runs] == [("t0", "failure"), ("t1", "success")]
        assert "no `run.log`" in rejected.reason
    with pytest.raises(InputError, match="no record has a value in `grade`"):
        imported(tmp_path, outcome="grade", **NAMED)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("o.csv", "Task ID;Passed\nt0;TRUE\nt1;FALSE\nt9;1\n"),
        ("o.json", '{"t0": {"resolved": true}, "t1": 0.5, "t9": "pass"}'),
        ("o.json", '{"resolved_ids": ["t0", "t9"], "unresolved_ids": ["t1"]}'),
    ],
)
def test_outcomes_are_joined_from_a_second_file(tmp_path, name, text):
    (tmp_path / "runs.jsonl").write_text(lines(*RECORDS))
    (tmp_path / name).write_text(text)
    runs, (rejected,) = imported(tmp_path, paths=["."], outcomes=name, **NAMED)
    assert ([run.outcome for run in runs], rejected.record) == (["success", "failure"], "id t9")
    (tmp_path / "runs.jsonl").write_text(lines(RECORDS[0], RECORDS[0] | {"trial": 2}))
    with pytest.raises(InputError, match="several runs have the id 't0'"):
        imported(tmp_path, outcomes=name, **NAMED)


VALUES = st.recursive(
    st.text(max_size=9) | st.integers(), lambda inner: st.dictionaries(st.text(max_size=3), inner)
)


@given(st.lists(st.fixed_dictionaries({"v": VALUES}), max_size=5), st.integers(1, 9000), st.booleans())
def test_the_size_of_a_file_changes_no_value(records, size, listed):
    records = [record | {"pad": "x" * 3000} for record in records]
    text = json.dumps(records, indent=1) if listed else lines(*records)
    with patch.object(json_values, "LARGE_LIST", size):
        found = json_values.JsonReader(2**20).values(io.StringIO(text))
        assert [each.value for each in found] == records
