"""ATIF 1.8. It knows one agent and no labels, so the speakers and the label go under `extra`."""

import orjson

from misstep.records.messages import Action, ToolCall
from misstep.release.export.notes import Row
from misstep.traces.transcript import TOOL
from misstep.traces.values import MAX_DEPTH, too_deep


def document(row: Row, notes: Row) -> Row:
    steps: list[Row] = [{"source": "user", "message": row["question"]}]
    step_ids = []
    for step in row["steps"]:
        if step["kind"] == "user":
            steps.append({"source": "user", "message": step["content"]})
        elif step["kind"] != "tool_result":
            steps.append(_reply(step))
        else:
            if steps[-1]["source"] == "user":
                steps.append({"source": "system", "message": ""})
            _observe(steps[-1], step)
        step_ids.append(len(steps))
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": row["id"],
        "agent": {"name": row["domain"], "version": notes["version"]},
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
        "extra": {"misstep": notes | {"decisive_step_id": step_ids[row["decisive_step"]]}},
    }


def _reply(step: Row) -> Row:
    extra = {"misstep": {"agent": step["agent"], "kind": step["kind"]} | _diff(step)}
    reply = {"source": "agent", "message": step["content"], "extra": extra}
    calls = tuple(
        ToolCall(f"call_{step['index']}_{number}", call["name"], call["arguments"])
        for number, call in enumerate(orjson.loads(step["tool_calls"] or "[]"))
    )
    text = step["content"].removesuffix(Action("", calls).content).removesuffix("\n")
    if calls and Action(text, calls).content == step["content"]:
        reply |= {"message": text, "tool_calls": [_call(call) for call in calls]}
    return reply


def _diff(step: Row) -> Row:
    return {"diff": step["diff"]} if step.get("diff") else {}


def _call(call: ToolCall) -> Row:
    """ATIF wants an object, which a model's arguments need not be. The text is kept beside it."""
    try:
        arguments = orjson.loads(call.arguments)
    except ValueError:
        arguments = None
    usable = isinstance(arguments, dict) and not too_deep(arguments, MAX_DEPTH // 2)
    return {
        "tool_call_id": call.id,
        "function_name": call.name,
        "arguments": arguments if usable else {},
        "extra": {"misstep": {"arguments": call.arguments}},
    }


def _observe(caller: Row, step: Row) -> None:
    results = caller.setdefault("observation", {"results": []})["results"]
    answered = {result.get("source_call_id") for result in results}
    result = {"content": step["content"], "extra": {"misstep": {"agent": step["agent"]} | _diff(step)}}
    for call in caller.get("tool_calls", ()):
        if TOOL + call["function_name"] == step["agent"] and call["tool_call_id"] not in answered:
            result["source_call_id"] = call["tool_call_id"]
            break
    results.append(result)
