"""What `diagnose` says when it is done."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from misstep.training.failed_runs import Diagnosis
from misstep.training.retry import Gain

_WHY = {
    "too_long": "Too long even when shortened (raise --max-tokens)",
    "no_consensus": "No quorum among the judges",
    "no_agent_step": "No step by an agent",
    "error": "A judge's call failed",
}


class Summary(BaseModel):
    runs: int
    diagnosed: int
    shortened: int
    forced: int
    abstentions: dict[str, int]
    retry: Gain | None

    @classmethod
    def of(cls, diagnoses: Sequence[Diagnosis], retry: Gain | None) -> Self:
        return cls(
            runs=len(diagnoses),
            diagnosed=sum(d.step is not None for d in diagnoses),
            shortened=sum("cut_characters" in d.notes for d in diagnoses),
            forced=sum("forced" in d.notes for d in diagnoses),
            abstentions=Counter(d.notes["abstention"] for d in diagnoses if d.step is None),
            retry=retry,
        )

    def __str__(self) -> str:
        counts = {_WHY[why]: count for why, count in self.abstentions.items()} | {
            "Shortened to fit (raise --max-tokens)": self.shortened,
            "Asked again with only valid answers allowed": self.forced,
        }
        lines = [f"Diagnosed {self.diagnosed} of {self.runs} runs.", *_counted(counts)]
        if gain := self.retry:
            lines.append(
                f"Retried {gain.tasks} tasks, {gain.runs} runs an arm: {gain.with_feedback:.0%} succeed with "
                f"feedback and {gain.plain:.0%} without. The gain is {gain.gain * 100:+.0f} points "
                f"(95% interval {gain.low * 100:+.0f} to {gain.high * 100:+.0f})."
            )
            counts = {
                "Retried with no diagnosis to give, and counted as no gain": gain.without_diagnosis,
                "Feedback with a part withheld, as it stated the gold answer": gain.withheld,
                "Pairs of retries with an error, which counts as no success": gain.errors,
            }
            lines += _counted(counts)
        return "\n".join(lines)


def _counted(counts: dict[str, int]) -> list[str]:
    return [f"{what}: {count}." for what, count in counts.items() if count]
