"""The experiments and opinions that a label rests on."""

from dataclasses import dataclass, replace
from typing import Literal

from misstep.records.errors import ErrorKind
from misstep.records.messages import Action
from misstep.records.runs import Outcome

Arm = Literal["faulty", "fixed", "resampled"]
Purpose = Literal["screen", "search", "confirm", "recovery", "shape", "verify"]
Control = Literal["fork", "independence", "model", "grader"]
Shape = Literal["single", "staged", "unknown"]
Unresolved = Literal[
    "not_tried",
    "no_chance",
    "no_single_step",
    "no_repair",
    "not_confirmed",
    "recovered",
    "lost_by_user",
    "lost_by_environment",
    "diverged",
    "errors",
    "unfaithful_fork",
    "not_independent",
    "model_changed",
    "not_replayable",
    "ungraded",
    "rejected",
]


@dataclass(frozen=True, slots=True)
class Replay:
    """One continuation of a failed run from one of its steps."""

    task_id: str
    run_id: str
    purpose: Purpose
    step: int
    arm: Arm
    trial: str
    """Names the experiment. Replays of one trial and arm differ only in their seeds."""
    index: int
    outcome: Outcome
    final_answer: str
    calls: int
    """Model calls that were not served from the tape."""
    action: Action | None = None
    """What stood at `step`, where that was not the run's own action."""
    error: ErrorKind | None = None
    detail: str | None = None
    branch: str | None = None
    """Names its steps in the journal."""


@dataclass(frozen=True, slots=True)
class Tally:
    """The two arms of a trial. Replays that ended in an error are not counted."""

    faulty_successes: int
    faulty_runs: int
    fixed_successes: int
    fixed_runs: int

    @property
    def effect(self) -> float:
        if not (self.fixed_runs and self.faulty_runs):
            return 0.0
        # One division, so that an effect of exactly `min_effect` is not lost to rounding.
        lead = self.fixed_successes * self.faulty_runs - self.faulty_successes * self.fixed_runs
        return lead / (self.fixed_runs * self.faulty_runs)


@dataclass(frozen=True, slots=True)
class Explanation:
    """What a model said of a confirmed step. It is no evidence, and its errors are not those of a run."""

    model: str
    """Its public name, since the recipe may no longer have it."""
    reason: str | None = None
    mode: str | None = None
    problem: str | None = None
    """Why there is no reason: `unparseable`, `no_reason` or a kind of error."""


@dataclass(frozen=True, slots=True)
class Moved:
    """A step that a review named, once replay has confirmed it."""

    step: int
    fixed: Action
    repair_source: str
    trial: str
    tally: Tally
    p_value: float


@dataclass(frozen=True, slots=True)
class Case:
    """A failed run and what is known of its decisive step: a candidate, a confirmed label, or neither."""

    task_id: str
    run_id: str
    origin: Literal["natural", "injected", "imported"]
    step: int | None = None
    fixed: Action | None = None
    repair_source: str | None = None
    parent_id: str | None = None
    fault: str | None = None
    failure_mode: str | None = None
    reason: str | None = None
    trial: str | None = None
    tally: Tally | None = None
    p_value: float | None = None
    unresolved: Unresolved | None = None
    detail: str | None = None
    error: ErrorKind | None = None
    steered_by: tuple[str, ...] = ()
    """The kinds of hint that steered the search: `siblings`, `analyzer`, `judges`, `tracer`."""
    search: str | None = None
    """What the search was told and what it saw, as JSON. Later waves learn their priors from it."""
    shape: Shape = "unknown"
    other_drops: tuple[int, ...] = ()
    """The other steps at which a drop in the chance of success was confirmed."""
    explanation: Explanation | None = None
    moved: Moved | None = None

    @property
    def as_moved(self) -> "Case":
        """The label at the reviewed step. What was said of another step does not hold for it."""
        assert self.moved
        proof = {name: getattr(self.moved, name) for name in Moved.__slots__}
        bare = Case(self.task_id, self.run_id, self.origin, parent_id=self.parent_id, fault=self.fault)
        return replace(bare, steered_by=self.steered_by, **proof)

    @property
    def confirmed(self) -> bool:
        return self.tally is not None and self.unresolved is None


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at planting a fault, kept so that each fault's yield can be reported."""

    task_id: str
    parent_id: str
    fault: str
    step: int
    result: Literal["failed", "survived", "unusable", "duplicate", "error"]
    run_id: str | None = None
    error: ErrorKind | None = None
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Vote:
    """One judge's opinion of one failed run. A vote without a step is an abstention."""

    task_id: str
    run_id: str
    judge: int
    model: str
    protocol: str
    step: int | None = None
    failure_mode: str | None = None
    reason: str | None = None
    abstention: str | None = None
    reply: str | None = None
    """The reply that could not be parsed."""
    error: ErrorKind | None = None
    detail: str | None = None
    equal_weight: bool = False
    """True of a vote from format 1, which did not weigh judges. Its run keeps the consensus that it had."""


@dataclass(frozen=True, slots=True)
class Check:
    """What one control found on one task."""

    task_id: str
    control: Control
    result: Literal["passed", "failed", "unknown", "recorded"]
    detail: str = ""
    """Why it failed, or why it could not tell."""
    remedy: str = ""
    served_by: str = "{}"
    """A JSON object: by model, what its server said of itself."""
    retry: bool = False
    """Whether the next build tries again, since the cause may lie outside the recipe."""
