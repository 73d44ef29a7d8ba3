"""Makes failed runs in the worlds of chance_worlds.py, and scores what a search says of them."""

import argparse
import json
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

from chance_worlds import (
    LARGE_DROP,
    WORLDS,
    Measured,
    World,
    chance,
    culprit,
    curve_of,
    has_large_drop,
    is_right,
    next_state,
)

ROLLOUTS, JUDGES = 4, 3


@dataclass(frozen=True)
class Rollout:
    id: str
    world: World
    states: list[str]
    succeeded: bool
    votes: list[int] = field(default_factory=list)

    def continued(self, step: int, state: str | None, seed: str) -> tuple[str, bool]:
        """The state after this step, drawn anew if it is None, and whether the run then succeeds."""
        rng = random.Random(seed)
        state = state or next_state(self.world, step, [self.world.start, *self.states][step], rng)
        return state, rng.random() < chance(self.world, step + 1, state)


@dataclass(frozen=True)
class Result:
    rollout: Rollout
    step: int | None
    has_mistake: bool
    calls: int
    shape: str = "unknown"
    intervals: Sequence[tuple[float, float]] = ()
    """Of the chance at the start, before the step and after it."""


Labeller = Callable[[Iterator[list[Rollout]]], Iterator[Result]]
"""Is given each task's rollouts in turn, and gives a result for each failure."""


def rollout_of(world: World, rng: random.Random, judges_right: float | None) -> Rollout:
    states = [world.start]
    for step in range(world.size):
        states.append(next_state(world, step, states[-1], rng))
    votes = []
    if judges_right is not None:
        votes = [vote(curve_of(world, states[1:]), judges_right, rng) for _ in range(JUDGES)]
    return Rollout(str(rng.random()), world, states[1:], rng.random() < world.passing(states[-1]), votes)


def vote(curve: Sequence[float], right: float, rng: random.Random) -> int:
    truth = culprit(curve)
    if truth is not None and rng.random() < right:
        return truth
    return rng.choice([step for step in range(len(curve) - 1) if step != truth])


def tasks_of(part: str, rng: random.Random, curves: Path | None) -> Iterator[list[Rollout]]:
    """`part` is a world's name, and after a plus sign how often its judges are right."""
    name, _, judges = part.partition("+")
    if name == "measured":
        assert curves, "Pass --curves."
        return measured_tasks(curves, rng)
    worlds = (WORLDS[name](rng) for _ in count())
    right = float(judges) if judges else None
    return ([rollout_of(world, rng, right) for _ in range(ROLLOUTS)] for world in worlds)


def measured_tasks(folder: Path, rng: random.Random) -> Iterator[list[Rollout]]:
    """Each failed curve in turn. Its siblings count only as readings of its start."""
    files = sorted(folder.rglob("incorrect_base_solution/*/chunks_labeled.json"))
    assert files, f"{folder} has no curves."
    while True:
        for file in files:
            curve = [min(max(chunk["accuracy"], 0.005), 0.995) for chunk in json.loads(file.read_text())]
            world = Measured(len(curve), (*curve, 0))
            own = Rollout(str(rng.random()), world, ["own"] * world.size, succeeded=False)
            yield [own, *(rollout_of(world, rng, None) for _ in range(ROLLOUTS - 1))]


def counted(results: Sequence[Result]) -> Counter[str]:
    counts = Counter(failures=len(results))
    for result in results:
        curve = curve_of(result.rollout.world, result.rollout.states)
        counts.update(calls=result.calls, mistaken=result.has_mistake, culprits=culprit(curve) is not None)
        if has_large_drop(curve):
            counts.update(dropped=1, proven=result.has_mistake)
        if result.step is None:
            continue
        counts.update(labels=1, right=is_right(curve, result.step))
        truths = curve[0], curve[result.step], curve[result.step + 1]
        for (low, high), truth in zip(result.intervals, truths, strict=False):
            counts.update(intervals=1, covered=low <= truth <= high)
        others = [curve[at] - max(curve[at + 1 :]) for at in range(len(curve) - 1) if at != result.step]
        contradicted = {"single": max(others) >= LARGE_DROP, "staged": max(others) < LARGE_DROP / 2}
        if result.shape in contradicted:
            counts.update(shapes=1, false_shapes=contradicted[result.shape])
    return counts


def row(part: str, seeds: Sequence[Counter[str]]) -> str:
    """The mean over the seeds, and in brackets their range."""

    def ratio(top: Callable[[Counter[str]], int], bottom: str, form: str) -> str:
        values = [top(each) / each[bottom] for each in seeds if each[bottom]]
        if not values:
            return ""
        return f"{statistics.fmean(values):{form}} ({min(values):{form}} to {max(values):{form}})"

    total = sum(seeds, Counter[str]())
    cells = [
        part,
        f"{total['right']} of {total['failures']}",
        f"{total['labels'] - total['right']}: {ratio(lambda n: n['labels'] - n['right'], 'labels', '.1%')}",
        ratio(lambda n: n["proven"], "dropped", ".0%"),
        ratio(lambda n: n["calls"], "right", ",.0f"),
        f"{total['mistaken']}",
        f"{total['covered']} of {total['intervals']}",
        f"{total['false_shapes']} of {total['shapes']}",
    ]
    return f"| {' | '.join(cells)} |"


def main(labeller: Labeller) -> None:
    parser = argparse.ArgumentParser(description="Score the search in worlds whose curves are known.")
    parser.add_argument("parts", nargs="*", default=[*WORLDS, "chain-60+0.5"], metavar="PART")
    parser.add_argument("--failures", type=int, default=300, help="for each seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--curves", type=Path, help="a checkout of interp-reasoning/thought-anchors.com")
    arguments = parser.parse_args()
    print(
        "| World | Right labels | Wrong | Large drops with a mistake | Calls per right label "
        "| With a mistake | Intervals that hold | False shapes |"
    )
    for part in arguments.parts:
        tasks = (
            tasks_of(part, random.Random(f"{part} {seed}"), arguments.curves) for seed in arguments.seeds
        )
        seeds = [counted(list(islice(labeller(each), arguments.failures))) for each in tasks]
        print(row(part, seeds), flush=True)
