"""Training views: a release's labels in the formats that TRL's trainers read."""

from typing import TypedDict

from misstep.records import Chance
from misstep.records.arrow import schema_of

VIEWS_VERSION = 3
"""Raise it when the same labels would give other rows, as after a change of prompt."""


class Turn(TypedDict):
    role: str
    content: str


class _Source(TypedDict):
    run_id: str
    domain: str


class Sft(_Source):
    prompt: list[Turn]
    completion: list[Turn]


class Grpo(_Source):
    prompt: list[Turn]
    decisive_agent: str
    decisive_step: int


class Dpo(_Source):
    prompt: list[Turn]
    chosen: list[Turn]
    rejected: list[Turn]
    step: int


class Stepwise(_Source):
    prompt: str
    completions: list[str]
    labels: list[bool]


class Prefix(Sft):
    length: int
    safe: bool


class StepValues(_Source):
    prompt: str
    completions: list[str]
    values: list[Chance]


class BranchPair(Dpo):
    chosen_successes: int
    chosen_runs: int
    rejected_successes: int
    rejected_runs: int


_OF_LABELS = {"sft": Sft, "grpo": Grpo, "dpo": Dpo, "stepwise": Stepwise, "prefixes": Prefix}
VIEW_SCHEMAS = {name: schema_of(row) for name, row in _OF_LABELS.items()}
BRANCH_VIEW_SCHEMAS = {"step_values": schema_of(StepValues), "branch_pairs": schema_of(BranchPair)}
"""Counted from the replays of every failed run, with or without a label."""
