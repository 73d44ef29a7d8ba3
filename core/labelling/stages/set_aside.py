"""The records of a stage whose work on one task killed its worker. They are errors, and get no label."""

from misstep.labelling.stages.base import Inputs, StageOutput, distinct
from misstep.records import Attempt, Run, Task, Unsettled
from misstep.records.ids import digest


def set_aside(stage: str, domain: str, task: Task, rollouts: int, inputs: Inputs, cause: str) -> StageOutput:
    detail = f"set aside, since {cause}"
    if stage == "rollouts":
        names = (digest(domain, task.id, "set aside", number) for number in range(rollouts))
        return StageOutput(runs=[Run(name, task.id, "error", "", (), detail, "system") for name in names])
    runs = inputs["rollouts"].runs
    if stage == "injections":
        parents = (run.id for run in distinct(runs, "success"))
        return StageOutput(
            attempts=[
                Attempt(task.id, each, "unknown", 0, "error", None, "system", detail) for each in parents
            ]
        )
    failed = distinct(runs, "failure") if stage == "repairs" else inputs["injections"].runs
    return StageOutput(unsettled=[Unsettled(task.id, run.id, "errors", detail, "system") for run in failed])
