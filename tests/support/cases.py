"""One flat record for each failed run, which is what most tests want to look at."""

import asyncio
from dataclasses import dataclass

from misstep.labelling.stages.base import StageOutput
from misstep.records import Confirmed
from misstep.search.replayer import Replayer
from misstep.search.settle import settle_injected
from misstep.system.forks import RunForks


@dataclass
class Case:
    task_id: str
    run_id: str
    origin: str = "natural"
    label: Confirmed | None = None
    unresolved: str | None = None
    detail: str | None = None
    planted: object = None
    steered_by: tuple = ()
    mistakes: tuple = ()

    @classmethod
    def of(cls, verdict, **more):
        if isinstance(verdict, Confirmed):
            return cls(
                verdict.task_id,
                verdict.run_id,
                label=verdict,
                mistakes=(verdict.mistake, *verdict.other_mistakes),
                **more,
            )
        return cls(
            verdict.task_id,
            verdict.run_id,
            unresolved=verdict.why,
            detail=verdict.detail,
            mistakes=verdict.mistakes,
            **more,
        )

    @property
    def confirmed(self):
        return self.label is not None

    def __getattr__(self, name):
        """The fields of its mistake, or of its fault."""
        for source in (self.label and self.label.mistake, self.planted):
            if getattr(source, name, None) is not None:
                return getattr(source, name)
        if name in ("step", "fixed", "repair_source", "trial", "tally", "p_value", "reason", "fault"):
            return None
        raise AttributeError(name)


def cases_of(stages):
    """`stages` has each stage's output, by name."""
    records = StageOutput.joined(stages.values())
    planted = {each.run_id: each for each in records.planted}
    order = [run.id for run in records.runs]
    verdicts = sorted([*records.confirmed, *records.unsettled], key=lambda each: order.index(each.run_id))
    return [
        Case.of(
            each, origin="injected" if each.run_id in planted else "natural", planted=planted.get(each.run_id)
        )
        for each in verdicts
    ]


def replayer_of(runner, run):
    return Replayer(RunForks(runner, run), runner.recipe.replay)


def confirm_fault(runner, run, step, original):
    return Case.of(asyncio.run(settle_injected(replayer_of(runner, run), step, original)), origin="injected")
