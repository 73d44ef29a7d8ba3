"""Waits for a stage's records, checks them, and lands them only if they pass."""

from dataclasses import dataclass

from misstep.execution.build import Build
from misstep.labelling.project import Partition
from misstep.storage.partitions import Receipt
from misstep.validators.error_rate import check_error_rate
from misstep.validators.suites import check_stage

CHECKS = {
    "expectations": "The Great Expectations suites of the stage's tables hold.",
    "error_rate": "At most max_error_rate of the records are errors.",
}


@dataclass(frozen=True, slots=True)
class Landed:
    receipt: Receipt
    reused: bool
    """Whether the files were there already, made from this recipe and these inputs."""


@dataclass(frozen=True, slots=True)
class Rejected:
    problems: dict[str, list[str]]
    """By check."""
    message: str


def land(build: Build, partition: Partition, stage: str, run_id: str) -> Landed | Rejected:
    receipt = build.store.landed(partition, stage)
    if receipt:
        return Landed(receipt, reused=True)
    draft = build.draft(partition, stage, run_id)
    problems = {
        "expectations": build.scrub.deep(check_stage(stage, draft)),
        "error_rate": check_error_rate(stage, draft, build.project.recipe.max_error_rate),
    }
    if not any(problems.values()):
        return Landed(build.store.land(partition, stage, draft), reused=False)
    lines = "; ".join(line for lines in problems.values() for line in lines)
    kept = build.store.set_aside(partition, stage, draft)
    return Rejected(problems, f"{partition}: {lines}\nThe rows are in {kept}. A rerun retries the errors.")
