"""What a failed run's replays measured: its chance of success before each probed step, and where it fell."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from misstep.records import Case, Replay, Run


def model_steps(run: Run) -> list[int]:
    return [index for index, entry in enumerate(run.tape) if entry.by_model]


def probed_step(replay: Replay, sites: Sequence[int]) -> int | None:
    """The step whose chance this replay samples. A faulty arm samples that of the next model step."""
    if replay.outcome == "error" or replay.arm == "fixed":
        return None
    if replay.arm == "resampled":
        return replay.step
    after = bisect_right(sites, replay.step)
    return sites[after] if after < len(sites) else None


def counted(replays: Iterable[Replay], sites: Sequence[int]) -> tuple[Counter[int], Counter[int]]:
    """Successes and runs, by the step that they sample."""
    wins, runs = Counter[int](), Counter[int]()
    for replay in replays:
        if (step := probed_step(replay, sites)) is not None:
            runs[step] += 1
            wins[step] += replay.outcome == "success"
    return wins, runs


def chance_columns(run: Run, case: Case, replays: Sequence[Replay]) -> dict[str, Any]:
    """The columns `chance`, `drops` and `shape` of a confirmed label."""
    assert case.step is not None and case.tally is not None
    sites, tally = model_steps(run), case.tally
    wins, runs = counted(replays, sites)

    def rate(step: int | None) -> float | None:
        return wins[step] / runs[step] if step is not None and runs[step] else None

    drops = []
    for step in sorted({case.step, *case.other_drops}):
        before, after = rate(step), rate(next((site for site in sites if site > step), None))
        if step == case.step and case.origin == "injected":
            before = tally.fixed_successes / tally.fixed_runs
        if step == case.step and after is None:
            after = tally.faulty_successes / tally.faulty_runs
        if before is not None and after is not None and before > after:
            drops.append({"step": step, "before": before, "after": after})
    chance = [{"step": step, "successes": wins[step], "runs": runs[step]} for step in sorted(runs)]
    return {"chance": chance, "drops": drops, "shape": case.shape}
