"""OpenHands' events: the actions and observations of its first versions, and its SDK's events by `kind`."""

from collections.abc import Iterator
from typing import Any

from misstep.records.messages import ToolCall
from misstep.traces.endings import settled
from misstep.traces.messages import Message, content_of, messages_of, tell
from misstep.traces.outcomes import outcome_of
from misstep.traces.records import BadRecord, Trace
from misstep.traces.transcript import Transcript
from misstep.traces.values import dig, first, has, objects, parsed, text_of

NAME = "openhands"
# What the runtime notes for itself, and the agent neither says nor reads as a result.
_NO_STEP = (
    "null",
    "system",
    "recall",
    "change_agent_state",
    "agent_state_changed",
    "condensation",
    "condense",
)
_NO_STEP_KINDS = ("SystemPrompt", "Condensation", "State", "Pause", "Token", "LLMCompletionLog", "Hook")
# The agent stopped itself in these ways. Any other error is the harness's.
_LIMITS = ("maximum iteration", "stuck in a loop", "MaxIterations")


def is_event(value: Any) -> bool:
    if has(value, "source") and (has(value, "action", "args") or has(value, "observation", "content")):
        return True
    return text_of(dig(value, "kind")).endswith(("Event", "Observation", "Condensation")) and has(value, "id")


def parts_in(value: Any, last: str | None) -> list[tuple[str, Any]] | None:
    if not is_event(value):
        return None
    return [(str(int(last or 0) + 1) if value.get("id") == 0 or not last else last, value)]


def record_of(run: str, parts: list[Any]) -> Any:
    return parts


def matches(record: Any) -> bool:
    return any(map(is_event, _events(record)[:3]))


def read(record: Any) -> Trace:
    events, messages = objects(_events(record), "history"), list[Message]()
    replies: dict[str, int] = {}
    error = text_of(dig(record, "error"))
    for event in events:
        if event.get("kind") == "ConversationErrorEvent" or dig(event, "extras", "agent_state") == "error":
            error = text_of(first(event, "code", "detail") or dig(event, "extras", "reason")) or "error"
            continue
        reply = text_of(
            event.get("llm_response_id") or dig(event, "tool_call_metadata", "model_response", "id")
        )
        for message in _of_kind(event) if "kind" in event else _of_action(event):
            # Each of a reply's parallel calls is an event of its own.
            if message.calls and reply in replies:
                messages[replies[reply]] = messages[replies[reply]].followed_by(message)
            else:
                replies |= {reply: len(messages)} if reply and message.calls else {}
                messages.append(message)
    transcript = Transcript()
    for message in messages:
        tell(transcript, message)
    outcome = outcome_of(record | {"error": None}) if isinstance(record, dict) else "unknown"
    outcome = settled(outcome, error and not any(limit in error for limit in _LIMITS))
    patch = dig(record, "test_result", "git_patch")
    return transcript.finish(NAME, record, task_id=dig(record, "instance_id"), answer=patch, outcome=outcome)


def _events(record: Any) -> list[Any]:
    """The oldest evaluations pair each action with its observation."""
    found = (
        record
        if isinstance(record, list)
        else parsed(first(record, "history", "trajectory", "events", "items"))
    )
    listed = found if isinstance(found, list) else []
    return [event for each in listed for event in (each if isinstance(each, list) else [each]) if event]


def _of_action(event: dict[str, Any]) -> Iterator[Message]:
    action, arguments = event.get("action"), dict(event.get("args") or {})
    if (action or event["observation"]) in _NO_STEP:
        return
    if not action:
        yield Message("tool", text_of(event["content"]), call_id=text_of(event.get("cause")))
    elif action == "message":
        yield Message("user" if event["source"] == "user" else "assistant", text_of(arguments["content"]))
    elif action == "finish":
        said = (
            arguments.get("final_thought") or dig(arguments, "outputs", "content") or arguments.get("thought")
        )
        yield Message("assistant", text_of(said or event.get("message")))
    else:
        thought = text_of(arguments.pop("thought", "")) if action != "think" else ""
        name, written = text_of(dig(event, "tool_call_metadata", "function_name") or action), None
        for choice in dig(event, "tool_call_metadata", "model_response", "choices") or ():
            for call in dig(choice, "message", "tool_calls") or ():
                if call.get("id") == event["tool_call_metadata"].get("tool_call_id"):
                    written = dig(call, "function", "arguments")
        call = ToolCall(text_of(event.get("id")), name, text_of(written or arguments))
        yield Message("user" if event["source"] == "user" else "assistant", thought, calls=(call,))


def _of_kind(event: dict[str, Any]) -> Iterator[Message]:
    kind = text_of(event["kind"])
    if kind == "MessageEvent":
        yield from messages_of({"role": event.get("source")} | event["llm_message"])
    elif kind == "ActionEvent":
        name = text_of(event.get("tool_name") or dig(event, "tool_call", "name"))
        arguments = dig(event, "tool_call", "arguments") or dig(event, "tool_call", "function", "arguments")
        thought, reasoning = content_of(event.get("thought")), text_of(event.get("reasoning_content"))
        if name == "finish":
            said = text_of(dig(event, "action", "message") or dig(parsed(arguments), "message"))
            yield Message("assistant", "\n".join(filter(None, [thought, said])), reasoning=reasoning)
        elif name:
            call = ToolCall(text_of(event["id"]), name, text_of(arguments or event.get("action")))
            yield Message("assistant", thought, calls=(call,), reasoning=reasoning)
        else:
            raise BadRecord("a tool call has no name")
    elif kind in ("ObservationEvent", "UserRejectObservation", "AgentErrorEvent"):
        seen = first(event, "observation", "rejection_reason", "error")
        text, tool = content_of(first(seen, "content", "output") or seen), text_of(event.get("tool_name"))
        if tool != "finish":
            yield Message("tool", text, tool, call_id=text_of(event.get("action_id")))
    elif not any(word in kind for word in _NO_STEP_KINDS):
        raise BadRecord(f"it has an event of the unknown kind {kind[:60]!r}")
