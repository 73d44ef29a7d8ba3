"""tau2-bench's simulations, in which the simulated user has tools too."""

from typing import Any

from misstep.traces.endings import broke, settled
from misstep.traces.messages import messages_of
from misstep.traces.outcomes import as_outcome
from misstep.traces.records import BadRecord, Trace
from misstep.traces.transcript import Transcript
from misstep.traces.values import dig, has, listed, objects, text_of

NAME = "tau2"
_INSTRUCTIONS = ("reason_for_call", "known_info", "unknown_info", "task_instructions")


def simulations_in(results: dict[str, Any]) -> list[Any] | None:
    """The simulations, each with its task."""
    tasks, runs = results.get("tasks"), results["simulations"]
    if not isinstance(runs, list):
        return None
    by_id = {text_of(dig(task, "id")): task for task in listed(tasks)}
    return [
        run | {"task": by_id.get(text_of(run["task_id"]))} if has(run, "task_id") else run for run in runs
    ]


def matches(record: Any) -> bool:
    return has(record, "task_id", "termination_reason") and (has(record, "messages") or has(record, "ticks"))


def read(record: Any) -> Trace:
    if record.get("ticks") and not record.get("messages"):
        raise BadRecord("it is a voice simulation, with ticks and no messages")
    # The user's instruction is the task: each trial opens in other words.
    told = dig(record, "task", "user_scenario", "instructions")
    lines = [text_of(told.get(key)) for key in _INSTRUCTIONS] if isinstance(told, dict) else [text_of(told)]
    transcript = Transcript("\n".join(filter(None, lines)))
    for message in objects(record["messages"], "messages"):
        for raw in message.get("tool_messages", [message]):
            transcript.tell(*messages_of(raw))
    broken = broke(record["termination_reason"])
    return transcript.finish(
        NAME,
        record,
        task_id=record["task_id"],
        gold=dig(record, "task", "evaluation_criteria"),
        outcome=settled(as_outcome(dig(record, "reward_info", "reward")), broken),
    )
