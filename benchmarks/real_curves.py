"""Holds the search's labels against curves that are measured on a real model.

    python benchmarks/real_curves.py [RECIPE] [--failures 12] [--rounds 32] [--out out/real-curves]

It plays the first domain's tasks in order, past the recipe's limit, until enough runs have failed. Each
failure is searched at default settings, with no judges. Then each round replays every failure once from
every model step, on seeds that no search has used.

Every call is journalled in `--out`, so the same command carries on after a kill. `report.txt` there is
written again after each round. A curve ends at 0, which holds only for a grader that does not vary.
"""

import argparse
import asyncio
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from misstep.episodes.prefix import Fork
from misstep.execution.adhoc_jobs import open_pool
from misstep.execution.executor import Job, Variant
from misstep.execution.pool import Pool
from misstep.execution.progress import Progress
from misstep.labelling.job import RecipeRunner
from misstep.labelling.project import Project
from misstep.labelling.stages import repairs, rollouts
from misstep.labelling.stages.base import StageOutput, distinct
from misstep.pipelines.projects import load_agents
from misstep.recipe.labelling import ReplaySpec
from misstep.records import Confirmed, Estimate, Mistake, Outcome, Run, Task, Unsettled
from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import digest
from misstep.tasks.source import load_tasks

Floats = NDArray[np.float64]
Work = Callable[[RecipeRunner, Any], Awaitable[Any]]

LEAST_LOSS, EARLIER_LOSS, LARGE_DROP = 0.15, 0.35, 0.3
SURE = 0.95
DRAWS = 20_000
MOST_TASKS = 1000


@dataclass
class Failure:
    task: Task
    run: Run
    verdict: Confirmed | Unsettled
    calls: int
    """Of its search and its trials. A probe that failures share counts for the first of them."""
    scans: list[list[Outcome]]
    """By round, then by model step."""

    @property
    def mistakes(self) -> Sequence[Mistake]:
        if isinstance(self.verdict, Confirmed):
            return [self.verdict.mistake, *self.verdict.other_mistakes]
        return self.verdict.mistakes

    def count(self, outcome: Outcome) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = (np.array(self.scans) == outcome).sum(axis=0)
        return counts

    def curves(self) -> Floats:
        """Curves that fit the scan, one a column.

        Each step is drawn alone, under Jeffreys' prior, so nothing of the search's model is assumed.
        """
        won, lost = self.count("success")[:, None], self.count("failure")[:, None]
        chances = np.random.default_rng(0).beta(won + 0.5, lost + 0.5, (len(won), DRAWS))
        return np.vstack([chances, np.zeros(DRAWS)])

    def measured(self) -> Floats:
        won = self.count("success")
        return np.append(won / np.maximum(won + self.count("failure"), 1), 0)

    def position(self, step: int) -> int:
        return list(self.run.model_steps).index(step)


class Player:
    """Runs jobs on the tasks of the project's first domain."""

    def __init__(self, project: Project, pool: Pool) -> None:
        self._project, self._pool = project, pool
        self._domain = next(iter(project.recipe.domains))

    def tasks(self) -> Sequence[Task]:
        recipe = self._project.recipe
        source = recipe.domains[self._domain].tasks
        if source is None:
            raise InputError(f"domains.{self._domain} has no tasks to play.")
        source = source.model_copy(update={"limit": MOST_TASKS})
        return load_tasks(source, self._project.folder, recipe.seed).tasks

    async def run(self, work: Work, task: Task, inputs: object, *name: object) -> Any:
        """`name` tells the job's part of the journal from those of the task's other jobs."""
        scope = self._project.scope(self._domain, "rollouts", task)
        scope = replace(scope, name=digest(scope.name, *name))
        return await self._pool.run(Job(work, str(name[0]), self._domain, task, inputs, scope, 0))


async def failed_tasks(player: Player, wanted: int) -> list[tuple[Task, StageOutput]]:
    found, failures, outcomes = [], 0, Counter[str]()
    for number, task in enumerate(player.tasks(), 1):
        played = await player.run(rollouts.work, task, {}, "rollouts")
        outcomes.update(run.outcome for run in played.runs)
        failed = distinct(played.runs, "failure")
        if failed:
            found.append((task, played))
        failures += len(failed)
        say(f"{number} tasks: {dict(outcomes)}, {failures} distinct failures")
        if failures >= wanted:
            break
    if not found:
        raise InputError("No run failed, so there is nothing to scan.")
    return found


async def search(player: Player, task: Task, played: StageOutput) -> list[Failure]:
    output: StageOutput = await player.run(repairs.work, task, {"rollouts": played}, "repairs")
    verdicts: list[Confirmed | Unsettled] = [*output.confirmed, *output.unsettled]
    by_run = {verdict.run_id: verdict for verdict in verdicts}
    calls = Counter[str]()
    for replay in output.replays:
        calls[replay.run_id] += replay.calls
    say(f"{task.id} is searched, in {calls.total()} calls")
    return [Failure(task, run, by_run[run.id], calls[run.id], []) for run in distinct(played.runs, "failure")]


async def scan_once(runner: RecipeRunner, inputs: tuple[Run, int]) -> list[Outcome]:
    run, turn = inputs
    replays = [
        runner.play(digest("scan", run.id, step, turn), Fork(run.tape, step, None), keep_tape=False)
        for step in run.model_steps
    ]
    return [played.run.outcome for played in await asyncio.gather(*replays)]


async def measure(player: Player, wanted: int, rounds: int, file: Path) -> None:
    searches = [search(player, task, played) for task, played in await failed_tasks(player, wanted)]
    failures = [failure for found in await asyncio.gather(*searches) for failure in found]
    for turn in range(rounds):
        jobs = [
            player.run(scan_once, each.task, (each.run, turn), "scan", each.run.id, turn) for each in failures
        ]
        for failure, outcomes in zip(failures, await asyncio.gather(*jobs), strict=True):
            failure.scans.append(outcomes)
        write_report(failures, turn + 1, file)
        say(f"round {turn + 1} of {rounds} is in {file}")


def lost_for_good(curves: Floats) -> Floats:
    """The chance before each step, less the best that the run ever had after it."""
    best_to_come = np.maximum.accumulate(curves[::-1])[::-1]
    return curves[:-1] - best_to_come[1:]


def claim_holds(curves: Floats, position: int) -> float:
    """The share of these curves on which the step is decisive."""
    lost = lost_for_good(curves)
    return float(np.mean((lost[position] >= LEAST_LOSS) & (lost[:position] < EARLIER_LOSS).all(axis=0)))


def judged(share: float) -> str:
    if share >= SURE:
        return "upheld"
    if share <= 1 - SURE:
        return "refuted"
    return "open"


def estimates(failure: Failure, mistake: Mistake) -> list[tuple[str, Estimate, Floats]]:
    """Each published chance, with the scan's draws of it."""
    assert mistake.loss, "A searched step has a loss."
    curves, at = failure.curves(), failure.position(mistake.step)
    return [
        ("start", mistake.loss.start, curves[0]),
        ("before", mistake.loss.before, curves[at]),
        ("after", mistake.loss.after, curves[at + 1]),
    ]


def describe(failure: Failure) -> Iterator[str]:
    run, verdict, measured = failure.run, failure.verdict, failure.measured()
    yield f"{failure.task.id}, run {run.id[:8]}: {failure.calls} calls"
    for step, chance, lost in zip(run.model_steps, measured[:-1], lost_for_good(measured), strict=True):
        reply = run.tape[step].action.content[:60]
        yield f"  step {step:>2}  chance {chance:.2f}  lost {max(lost, 0):.2f}  {reply!r}"
    if isinstance(verdict, Confirmed):
        share = claim_holds(failure.curves(), failure.position(verdict.mistake.step))
        yield f"  label: step {verdict.mistake.step}, shape {verdict.shape}; {judged(share)} ({share:.1%})"
    else:
        yield f"  no label: {verdict.why}. {verdict.detail}"
    for mistake in failure.mistakes:
        published = ", ".join(
            f"{name} {each.value:.2f} ({each.low:.2f} to {each.high:.2f})"
            for name, each, _ in estimates(failure, mistake)
        )
        yield f"  mistake: step {mistake.step}, fixed as {mistake.fixed.content[:60]!r}; {published}"
    yield ""


def summary(failures: Sequence[Failure], rounds: int) -> Iterator[str]:
    n, gaps = Counter[str](), []
    for failure in failures:
        curves, measured = failure.curves(), failure.measured()
        large = bool((-np.diff(measured) >= LARGE_DROP).any())
        n.update(calls=failure.calls, errors=int(failure.count("error").sum()))
        n.update(large=large, caught=large and bool(failure.mistakes))
        if isinstance(failure.verdict, Confirmed):
            position = failure.position(failure.verdict.mistake.step)
            n.update(["labels", f"label {judged(claim_holds(curves, position))}"])
            n["true as measured"] += round(claim_holds(measured, position))
        for mistake in failure.mistakes:
            drops = -np.diff(curves, axis=0)[failure.position(mistake.step)]
            n.update(["mistakes", f"mistake {judged(float(np.mean(drops > 0)))}"])
            for _, published, draws in estimates(failure, mistake):
                low, middle, high = np.quantile(draws, [1 - SURE, 0.5, SURE])
                gaps.append(abs(published.value - middle))
                n["apart"] += published.high < low or published.low > high

    def tally(kind: str) -> str:
        return ", ".join(f"{n[f'{kind} {word}']} {word}" for word in ("upheld", "open", "refuted"))

    yield f"{len(failures)} failures, with {rounds} replays from each step. {n['errors']} ended in errors."
    yield f"A claim is upheld if it is true of {SURE:.0%} of the curves that fit the scan."
    yield "It is refuted if it is false of as many."
    yield f"{n['labels']} labels: {tally('label')}. {n['true as measured']} hold on the curve as measured."
    yield f"{n['mistakes']} mistakes, each held to lower the chance: {tally('mistake')}."
    yield f"{n['large']} failures have a measured drop of {LARGE_DROP}, and {n['caught']} of them a mistake."
    if gaps:
        yield f"{len(gaps)} published chances are {np.mean(gaps):.2f} from the scan's on average."
        yield f"{n['apart']} of their 90% intervals do not meet the scan's."
    if n["labels"]:
        yield f"The searches made {n['calls']} calls, or {n['calls'] / n['labels']:.0f} a label."


def write_report(failures: Sequence[Failure], rounds: int, file: Path) -> None:
    lines = [line for failure in failures for line in describe(failure)]
    file.write_text("\n".join([*lines, *summary(failures, rounds), ""]), encoding="utf-8")


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Hold labels against curves measured on a real model.")
    parser.add_argument("recipe", nargs="?", type=Path, default=Path("long"))
    parser.add_argument("--failures", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=32, help="replays from each step")
    parser.add_argument("--out", type=Path, default=Path("out/real-curves"))
    parser.add_argument("--own-settings", action="store_true", help="keep the recipe's `replay` section")
    arguments = parser.parse_args()
    if min(arguments.failures, arguments.rounds) < 1:
        parser.error("--failures and --rounds must be at least 1")
    project = load_agents(arguments.recipe)
    if not arguments.own_settings:
        project = replace(project, recipe=project.recipe.model_copy(update={"replay": ReplaySpec()}))
    arguments.out.mkdir(parents=True, exist_ok=True)
    file, variant = arguments.out / "report.txt", Variant(project.recipe, project.folder)
    with open_pool([variant], arguments.out / "journal.sqlite", Progress(say)) as pool:
        pool.wait(pool.spawn(measure(Player(project, pool), arguments.failures, arguments.rounds, file)))
    print(file.read_text(encoding="utf-8"), end="")


if __name__ == "__main__":
    try:
        main()
    except MisstepError as error:
        sys.exit(str(error))
