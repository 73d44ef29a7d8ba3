import json
import zipfile

import pytest

from misstep.traces import documents, read_traces


def said(role, content, **more):
    return {"role": role, "content": content} | more


def call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


SAMPLE = {
    "id": "q1",
    "epoch": 1,
    "input": "2+3?",
    "target": ["5"],
    "messages": [
        said("user", "1+1?", source="input"),
        said("assistant", "2", source="input"),
        said("user", "attachment://q", source="input"),
        said("assistant", "", tool_calls=[{"id": "c", "function": "add", "arguments": {"a": 2}}]),
        said("tool", "", tool_call_id="c", function="add", error={"message": "b is missing"}),
        said(
            "assistant",
            [{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": "attachment://a"}],
        ),
    ],
    "scores": {"match": {"value": "I"}},
    "attachments": {"q": "2+3?", "a": "6"},
}


def test_openai_chat(read, turns):
    messages = [
        said("system", "Be brief."),
        said("user", [{"type": "text", "text": "Add these"}, {"type": "image_url", "image_url": {}}]),
        said("assistant", "Sure.", tool_calls=[call("1", "look", '{"a":  1'), call("2", "add", "{}")]),
        said("tool", "5", tool_call_id="2"),
        said("tool", "2, 3", tool_call_id="1"),
        said("assistant", " 6\n", name="checker"),
        said("user", "Wrong."),
    ]
    (trace,) = read({"id": 7, "messages": messages, "reward": 0})
    assert turns(trace) == [
        ("assistant", "tool_call", 'Sure.\nlook({"a":  1)\nadd({})'),
        ("tool:add", "tool_result", "5"),
        ("tool:look", "tool_result", "2, 3"),
        ("checker", "message", " 6\n"),
        ("user", "user", "Wrong."),
    ]
    calls = [{"name": "look", "arguments": '{"a":  1'}, {"name": "add", "arguments": "{}"}]
    assert json.loads(trace.steps[0].tool_calls) == calls
    assert (trace.question, trace.final_answer) == ("Add these\n[image_url]", " 6\n")
    assert (trace.format, trace.task_id, trace.outcome) == ("openai_chat", "7", "failure")
    for content in (messages, "\n".join(map(json.dumps, messages))):
        assert [(each.steps, each.outcome) for each in read(content)] == [(trace.steps, "unknown")]


def test_tau_bench_keeps_its_task_and_never_fails_by_error(read, turns):
    info = {"task": {"instruction": "You want a refund.", "actions": [], "outputs": ["10"]}}
    run = {"task_id": 0, "reward": 1.0, "info": info, "traj": [said("user", "Hi"), said("assistant", "10")]}
    good, broken = read([run, run | {"reward": 0.0, "info": info | {"error": "timeout"}}])
    assert (good.task_id, good.question, good.outcome) == ("0", "You want a refund.", "success")
    assert turns(good) == [("user", "user", "Hi"), ("assistant", "message", "10")]
    assert (good.gold_answer, broken.outcome) == ('{"actions": [], "outputs": ["10"]}', "error")


def test_a_logged_request_and_its_response(read, turns):
    response = {
        "choices": [{"message": said("assistant", None, function_call={"name": "f", "arguments": "1"})}]
    }
    (trace,) = read({"request": {"messages": [said("user", "Hi")]}, "response": response})
    assert turns(trace) == [("assistant", "tool_call", "f(1)")]


def test_atif(read, turns):
    acting = {
        "source": "agent",
        "message": "Looking.",
        "tool_calls": [{"tool_call_id": "c", "function_name": "ls", "arguments": {"dir": "é"}}],
        "observation": {"results": [{"source_call_id": "c", "content": "a.txt"}]},
    }
    steps = [{"source": "system", "message": "Rules"}, {"source": "user", "message": "List"}, acting]
    (trace,) = read(
        {"schema_version": "ATIF-v1.6", "session_id": "s", "agent": {"name": "bot"}, "steps": steps}
    )
    assert (trace.format, trace.task_id, trace.question) == ("atif", "s", "List")
    assert turns(trace) == [
        ("bot", "tool_call", 'Looking.\nls({"dir": "é"})'),
        ("tool:ls", "tool_result", "a.txt"),
    ]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, documents.zipfile.ZIP_ZSTANDARD])
def test_an_inspect_archive(tmp_path, turns, method):
    with documents.zipfile.ZipFile(tmp_path / "log.eval", "w", method) as archive:
        archive.writestr("samples/bad_epoch_1.json", "{")
        archive.writestr("samples/q1_epoch_1.json", json.dumps(SAMPLE))
    bad, trace = read_traces([tmp_path])
    assert bad.record == "samples/bad_epoch_1.json"
    assert (trace.task_id, trace.question, trace.gold_answer, trace.outcome) == ("q1", "2+3?", "5", "failure")
    assert turns(trace) == [
        ("assistant", "tool_call", 'add({"a": 2})'),
        ("tool:add", "tool_result", "b is missing"),
        ("assistant", "message", "<think>hm</think>\n6"),
    ]


def test_inspect_outcomes(read):
    changes = [
        {"scores": {"a": {"value": "C"}, "b": {"value": 1.0}}},
        {"scores": {"a": {"value": "C"}, "b": {"value": 0}}},
        {"scores": {"a": {"value": 7}}},
        {"error": {"message": "server down"}},
    ]
    traces = read({"status": "success", "eval": {}, "samples": [SAMPLE | change for change in changes]})
    assert [trace.outcome for trace in traces] == ["success", "unknown", "unknown", "error"]


def test_swe_agent(read, turns):
    history = [
        said("system", "Rules"),
        said("user", "A demonstration", is_demo=True),
        said("user", "Fix it"),
        said("assistant", "```\nopen a.py\n```", action="open a.py\n", agent="main"),
        said("user", "1: pass"),
    ]
    (trace,) = read({"trajectory": [], "history": history, "info": {"exit_status": "exit_cost"}})
    assert (trace.format, trace.question, trace.outcome) == ("swe_agent", "Fix it", "failure")
    assert turns(trace) == [
        ("main", "tool_call", "```\nopen a.py\n```"),
        ("tool:open", "tool_result", "1: pass"),
    ]


def test_mini_swe_agent(read, turns):
    command, output = "```bash\nls\n```", "<returncode>0</returncode>"
    messages = [said("user", "Fix it"), said("assistant", command), said("user", output)]
    info = {"exit_status": "Submitted", "submission": "diff"}
    whole = {
        "trajectory_format": "mini-swe-agent-1",
        "info": info,
        "messages": [*messages, said("exit", "diff")],
    }
    for trace, answer in zip([*read(messages), *read(whole)], ("", "diff"), strict=True):
        assert (trace.format, trace.final_answer, trace.outcome) == ("mini_swe_agent", answer, "unknown")
        assert turns(trace) == [("assistant", "tool_call", command), ("tool:bash", "tool_result", output)]
