"""How right and how cheap the labels are, on runs whose culprits are planted and so known.

    python benchmarks/planted.py [PART ...] [--failures 1500] [--seed 0]

The model is simulated: see planted_worlds.py. Each part is one domain, whose tasks go through Misstep's real
stages at default settings, with priors learned in the same waves as in a build. Any label but the culprit is
wrong. The two other methods draw their continuations from the exact chances. Every call but the rollouts is
counted, those of judges, the explainer and the controls too. Each task has a worker of its own,
so the controls cost more here than in a build.
"""

import argparse
import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

from planted_worlds import COIN, DROP, SimulatedModel, World, chances_of, culprit, states_of

from misstep.labelling.job import RecipeDomain, RecipeRunner
from misstep.labelling.stages import STAGES, repairs
from misstep.labelling.stages.base import StageOutput
from misstep.models.caller import Caller, Model, Models
from misstep.models.slots import Slots
from misstep.recipe.recipe import Recipe
from misstep.records import Confirmed, Searched, Task
from misstep.search.priors import WAVES, Prior, learn

SCAN_RUNS = 16
# A drop is real from this size on. A run is staged if it has two of `DROP` or more.
REAL_DROP = 0.2
METHODS = ("Misstep", "16 from every step", "first flip wins")
MIX = {"culprit": 7, "twice": 1, "hopeless": 1, "erosion": 1}


@dataclass(frozen=True)
class Part:
    kinds: dict[str, int]
    sizes: Sequence[int]
    accuracy: float | None = None
    """How often each of three judges names the culprit. None means no judges."""
    effort: str = "default"


STAGED = Part({"culprit": 2, "staged": 1, "erosion": 1}, range(8, 25), effort="thorough")
PARTS = {
    "mix": Part(MIX, range(4, 41)),
    "mix-20": Part(MIX, [20]),
    "chain-20": Part({"chain": 1}, [20]),
    "chain-60": Part({"chain": 1}, [60]),
    "chain-60-judges": Part({"chain": 1}, [60], 0.5),
    "chain-60-bad-judges": Part({"chain": 1}, [60], 0.0),
    "staged": replace(STAGED, effort="default"),
    "staged-thorough": STAGED,
    # One task in four is a chain, on which judges earn their weight. Only the coin tasks are scored.
    "coin": Part({"coin": 3, "chain": 1}, [20]),
    "coin-good-judges": Part({"coin": 3, "chain": 1}, [20], 0.9),
    "coin-bad-judges": Part({"coin": 3, "chain": 1}, [20], 0.0),
}


@dataclass(frozen=True)
class Failure:
    kind: str
    chances: list[float]
    label: Confirmed | None
    steered_by_judges: bool
    calls: float
    control_calls: float


async def label_task(
    world: World, name: str, part: Part, prior: Prior
) -> tuple[list[Failure], list[Searched]]:
    team = {"agents": [{"name": f"a{step}", "prompt": ""} for step in range(world.size)]}
    grader = "planted_worlds:coin_grader" if world.kind == "coin" else "numeric"
    recipe = Recipe.model_validate(
        {
            "name": "planted",
            "models": {"m": {}},
            "domains": {"d": {"tasks": {"generator": "word_problems"}, "grader": grader, "team": team}},
            "replay": {"effort": part.effort},
            "judges": {"models": []} if part.accuracy is None else {},
        }
    )
    model = SimulatedModel(world, part.accuracy or 0)
    models = Models({"m": Model(recipe.models["m"], model, Slots(64))})
    runner = RecipeRunner(RecipeDomain("d", recipe), Task(name, name, "1"), Caller(models))
    done = {"injections": StageOutput(), "rollouts": await STAGES["rollouts"].work(runner, {})}
    if repairs.hears_judges(recipe, done):
        done["votes"] = await STAGES["votes"].work(runner, done)
    done["repairs"] = await repairs.work(runner, done, prior)
    done["replays"] = await STAGES["replays"].work(runner, done)
    records = StageOutput.joined(done.values())
    labels = {each.run_id: each for each in records.confirmed}
    failed = {each.run_id for each in (*records.confirmed, *records.unsettled)}
    steered = {each.run_id for each in records.searches if "judges" in each.steered_by}
    calls = Counter[str]()
    for replay in done["repairs"].replays + done["replays"].replays:
        calls[replay.run_id] += replay.calls
    failures = [
        Failure(
            world.kind,
            chances_of(world, states_of(run)),
            labels.get(run.id),
            run.id in steered,
            calls[run.id] + (model.other_calls + model.control_calls) / len(failed),
            model.control_calls / len(failed),
        )
        for run in done["rollouts"].runs
        if run.id in failed
    ]
    return failures, records.searches


async def label_domain(part: Part, seed: int) -> AsyncIterator[Failure]:
    rng, prior, records = random.Random(seed), Prior(), []
    COIN.seed(seed)
    for position in count():
        if position in WAVES:
            prior = learn([record for own in records[: WAVES[position]] for record in own])
        world = World.draw(rng, part.kinds, rng.choice(part.sizes))
        failures, searched = await label_task(world, f"task-{rng.random()}", part, prior)
        records.append(searched)
        for failure in failures:
            yield failure


async def measure(part: Part, wanted: int, seed: int) -> list[Failure]:
    failures = []
    async for failure in label_domain(part, seed):
        if failure.kind == "coin" or "coin" not in part.kinds:
            failures.append(failure)
        if len(failures) == wanted:
            break
    return failures


def scan(chances: list[float], rng: random.Random) -> tuple[int | None, int]:
    size = len(chances) - 1
    seen = [sum(rng.random() < p for _ in range(SCAN_RUNS)) / SCAN_RUNS for p in chances]
    worst = max(range(size), key=lambda step: seen[step] - seen[step + 1])
    return worst if seen[worst] - seen[worst + 1] >= DROP else None, SCAN_RUNS * size * (size + 1) // 2


def first_flip(chances: list[float], rng: random.Random) -> tuple[int | None, int]:
    size, calls = len(chances) - 1, 0
    for step in range(size):
        calls += size - step
        if rng.random() < chances[step]:
            return step, calls
    return None, calls


def share(hits: float, total: float) -> str:
    return f"{hits:.0f}/{total:.0f} ({hits / max(total, 1):.1%})"


def report(title: str, failures: list[Failure]) -> None:
    rng, scores = random.Random(0), {method: Counter[str]() for method in METHODS}
    for failure in failures:
        truth, label = culprit(failure.chances), failure.label and failure.label.mistake.step
        results = [(label, failure.calls), scan(failure.chances, rng), first_flip(failure.chances, rng)]
        for score, (step, cost) in zip(scores.values(), results, strict=True):
            score.update(culprits=truth is not None, labels=step is not None, calls=round(cost))
            score["right"] += step is not None and step == truth
    print(f"\n{title}: {len(failures)} failures, {scores['Misstep']['culprits']} with a culprit")
    cost = {method: n["calls"] / max(n["right"], 1) for method, n in scores.items()}
    for method, n in scores.items():
        print(
            f"  {method:<20} labelled {n['labels'] / len(failures):.1%},"
            f" wrong {share(n['labels'] - n['right'], n['labels'])},"
            f" found {n['right'] / max(n['culprits'], 1):.1%}, {cost[method]:.0f} calls per right label"
            f" ({cost[METHODS[1]] / cost[method]:.1f}x fewer than the scan)"
        )


def report_shapes(failures: list[Failure]) -> None:
    n = Counter[str]()
    for failure in failures:
        case, drops = failure.label, [before - after for before, after in pairwise(failure.chances)]
        staged = sum(drop >= DROP for drop in drops) > 1
        n.update(staged=staged, calls=round(failure.calls))
        if case:
            others = any(drop >= DROP for step, drop in enumerate(drops) if step != case.mistake.step)
            n.update(
                labels=1, real=drops[case.mistake.step] >= REAL_DROP, caught=staged and case.shape == "staged"
            )
            n.update([f"called {case.shape}", f"called {case.shape}, others {others}"])
    print(
        f"  on a real drop {share(n['real'], n['labels'])},"
        f" `single` false {share(n['called single, others True'], n['called single'])},"
        f" `staged` with no other of {DROP} {share(n['called staged, others False'], n['called staged'])},"
        f" staged runs called so {share(n['caught'], n['staged'])},"
        f" {n['calls'] / max(n['labels'], 1):.0f} calls per label"
    )


def report_part(name: str, failures: list[Failure]) -> None:
    kinds = PARTS[name].kinds
    controls, calls = sum(each.control_calls for each in failures), sum(each.calls for each in failures)
    print(f"\n{name}: the controls made {share(controls, calls)} of the calls")
    if "coin" in kinds:
        steered = sum(failure.steered_by_judges for failure in failures)
        confirmed = sum(failure.label is not None for failure in failures)
        print(f"\n{name}: confirmed {share(confirmed, len(failures))}; judges steered {steered}")
        return
    report(name, failures)
    if "staged" in kinds:
        report_shapes(failures)
    elif "erosion" in kinds:
        report(f"{name}, less erosion", [failure for failure in failures if failure.kind != "erosion"])
        report(f"{name}, erosion alone", [failure for failure in failures if failure.kind == "erosion"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Label runs with planted culprits, on a simulated model.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    parser.add_argument("--failures", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}")
    for name in arguments.parts or PARTS:
        report_part(name, asyncio.run(measure(PARTS[name], arguments.failures, arguments.seed)))


if __name__ == "__main__":
    main()
