"""What `System` gives back: a run, and what was found out about a failed one."""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import orjson

from misstep import records
from misstep.records import Check, Loss, Outcome, Step, Task, Unresolved
from misstep.records.errors import InputError
from misstep.records.scrub import Scrubber, known_secrets
from misstep.records.tape import pack_tape, unpack_tape

SAVED_VERSION = 1
_SHOWN = 300


@dataclass(frozen=True, repr=False)
class Run:
    """One run of a system on one task. It holds all that a replay needs."""

    task: Task
    record: records.Run
    snapshots: Mapping[str, bytes] = field(default_factory=dict, compare=False)
    served_by: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    """What the model's server said of itself."""
    scrub: Scrubber = field(default_factory=Scrubber, compare=False)
    from_file: bool = field(default=False, compare=False)
    """A file may come from anyone, so its snapshots are read only if they hold plain values."""

    @property
    def steps(self) -> list[Step]:
        return self.record.steps

    @property
    def answer(self) -> str:
        return self.record.answer

    @property
    def outcome(self) -> Outcome:
        return self.record.outcome

    @property
    def feedback(self) -> str:
        """What the grader said, or what went wrong."""
        return self.record.feedback

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON. Keys and home folders are hidden in its text, as in a release."""
        record = self.record
        ending = {name: getattr(record, name) for name in ("id", "outcome", "answer", "feedback", "error")}
        text = {"task": asdict(self.task), "run": ending, "tape": pack_tape(record.tape, self.scrub)}
        snapshots = {name: base64.b64encode(data).decode() for name, data in self.snapshots.items()}
        saved = {
            "misstep_run": SAVED_VERSION,
            **self.scrub.deep(text),
            "served_by": self.served_by,
            "snapshots": snapshots,
        }
        try:
            Path(path).write_bytes(orjson.dumps(saved))
        except OSError as error:
            raise InputError(f"Cannot save the run to {path}: {error.strerror}.") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        try:
            saved = orjson.loads(Path(path).read_bytes())
            if saved["misstep_run"] > SAVED_VERSION:
                raise InputError(f"{path} was saved by a later Misstep. Upgrade Misstep to load it.")
            task = Task(**saved["task"])
            record = records.Run(task_id=task.id, tape=unpack_tape(saved["tape"]), **saved["run"])
            snapshots = {name: base64.b64decode(data) for name, data in saved["snapshots"].items()}
            return cls(task, record, snapshots, saved["served_by"], Scrubber(known_secrets()), from_file=True)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{path} is not a run that `Run.save` wrote, or it is damaged.") from None

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle must not carry the keys that `scrub` knows."""
        return _unpickled, (self.task, self.record, self.snapshots, self.served_by, self.from_file)

    def __copy__(self) -> "Run":
        return self

    def __deepcopy__(self, memo: object) -> "Run":
        return self

    def __repr__(self) -> str:
        answer = self.shown(self.answer, 40)
        return f"<Run of task {self.task.id}: {self.outcome}, {len(self.steps)} steps, {answer!r}>"

    def __str__(self) -> str:
        ending = f"Outcome: {self.outcome}"
        if self.feedback:
            ending += f" ({self.shown(self.feedback)})"
        return "\n".join([*self.lines(), ending])

    def lines(self, marked: int | None = None) -> list[str]:
        lines = [self.shown(self.task.question)]
        for step in self.steps:
            mark = ">" if step.index == marked else " "
            lines.append(f"{mark} {step.index} {self.shown(step.agent)}: {self.shown(step.content)}")
        return [*lines, f"Answer: {self.shown(self.answer)}"]

    def shown(self, text: str, width: int = _SHOWN) -> str:
        """On one line, with no key and nothing that a terminal would act on."""
        line = " ".join("".join(c if c.isprintable() else " " for c in self.scrub(text)).split())
        return line if len(line) <= width else line[: width - 3] + "..."


def _unpickled(
    task: Task,
    record: records.Run,
    snapshots: Mapping[str, bytes],
    served_by: Mapping[str, Sequence[str]],
    from_file: bool,
) -> Run:
    return Run(task, record, snapshots, served_by, Scrubber(known_secrets()), from_file)


@dataclass(frozen=True, slots=True)
class Mistake:
    """A step at which an exact test told the run's own action from a fixed one."""

    step: int
    agent: str
    fixed_content: str
    faulty_successes: int
    faulty_runs: int
    fixed_successes: int
    fixed_runs: int
    p_value: float
    decisive: bool
    loss: Loss | None = None
    """The run's chance at its start, before and after this step, and the step's share of the loss."""


@dataclass(frozen=True, repr=False)
class Finding:
    """What `explain` found. Without a decisive step, `why` and `detail` give the reason."""

    run: Run
    mistakes: list[Mistake]
    why: Unresolved | None
    detail: str | None
    calls: int
    """The model calls that it took."""
    checks: Sequence[Check]
    """What the controls found."""

    @property
    def decisive(self) -> Mistake | None:
        return next((mistake for mistake in self.mistakes if mistake.decisive), None)

    @property
    def decisive_step(self) -> int | None:
        return self.decisive.step if self.decisive else None

    @property
    def decisive_agent(self) -> str | None:
        return self.decisive.agent if self.decisive else None

    @property
    def fixed_content(self) -> str | None:
        return self.decisive.fixed_content if self.decisive else None

    def __repr__(self) -> str:
        found = f"step {self.decisive_step} by {self.decisive_agent}" if self.decisive else self.why
        return f"<Finding for task {self.run.task.id}: {found}>"

    def __str__(self) -> str:
        lines = self.run.lines(marked=self.decisive_step)
        for each in self.mistakes:
            lines += [
                f"Step {each.step} fixed: {self.run.shown(each.fixed_content)}",
                f"Replays succeeded {each.faulty_successes}/{each.faulty_runs} as it was, and "
                f"{each.fixed_successes}/{each.fixed_runs} fixed (p = {each.p_value:.2g}).",
            ]
            if each.loss:
                before, after = each.loss.before.value, each.loss.after.value
                lines.append(f"It took the chance of success from about {before:.0%} to {after:.0%}.")
        if self.why:
            lines.append(f"No decisive step ({self.why}). {self.run.shown(self.detail or '', 1000)}")
        return "\n".join([*lines, f"This took {self.calls:,} model calls."])
