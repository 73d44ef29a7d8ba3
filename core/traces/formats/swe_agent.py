"""SWE-agent's `.traj`. Without native calls, a command's output comes back as a user's message."""

from typing import Any

from misstep.traces.endings import broke, settled
from misstep.traces.messages import messages_of
from misstep.traces.records import Trace, TraceOutcome
from misstep.traces.transcript import Transcript
from misstep.traces.values import dig, has, objects, parsed, text_of

NAME = "swe_agent"


def matches(record: Any) -> bool:
    return has(record, "trajectory", "history")


def read(record: Any) -> Trace:
    transcript, command, begun = Transcript(), "", False
    for raw in objects(record["history"], "history"):
        if raw.get("is_demo"):
            continue
        for message in messages_of(raw):
            if message.role == "assistant":
                command, begun = next(iter(text_of(raw.get("action")).split()), ""), True
                transcript.reply(
                    text_of(raw.get("agent")), message.text, message.calls, bool(command), message.reasoning
                )
            elif message.role != "system" and begun:
                transcript.result(message.text, "" if transcript.waiting else command)
            else:
                transcript.tell(message)
    configured = dig(parsed(record.get("replay_config")), "problem_statement", "id")
    return transcript.finish(
        NAME,
        record,
        task_id=record.get("instance_id") or configured,
        answer=text_of(dig(record, "info", "submission")),
        outcome=outcome_of(record, limits=("exit_cost", "exit_format", "exit_forfeit")),
    )


def outcome_of(record: Any, limits: tuple[str, ...]) -> TraceOutcome:
    """To submit a patch is not to succeed: the tests run elsewhere. To stop with none is to fail."""
    info = dig(record, "info")
    # A harness that was killed leaves the status empty.
    broken = has(info, "exit_status") and (not info["exit_status"] or broke(info["exit_status"]))
    return settled(_graded(record, limits), broken)


def _graded(record: Any, limits: tuple[str, ...]) -> TraceOutcome:
    for resolved in (dig(record, "resolved"), dig(record, "info", "resolved")):
        if isinstance(resolved, bool):
            return "success" if resolved else "failure"
    stopped = dig(record, "info", "exit_status") in limits
    if stopped and not dig(record, "info", "submission"):
        return "failure"
    return "unknown"
