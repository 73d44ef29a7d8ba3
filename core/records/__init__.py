"""The typed records that stages exchange. `schemas` says how each is stored."""

from misstep.records.evidence import Arm, Attempt, Case, Purpose, Replay, Tally, Unresolved, Vote
from misstep.records.runs import Action, Encoding, Entry, Kind, Outcome, Run, Step, Task, ToolCall

__all__ = [
    "Action",
    "Arm",
    "Attempt",
    "Case",
    "Encoding",
    "Entry",
    "Kind",
    "Outcome",
    "Purpose",
    "Replay",
    "Run",
    "Step",
    "Tally",
    "Task",
    "ToolCall",
    "Unresolved",
    "Vote",
]
