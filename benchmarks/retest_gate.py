"""How often `retest --margin` passes a placebo, and a harm of exactly the margin.

    python benchmarks/retest_gate.py [--margin 0.1] [--repeats 500]

The real schedule runs on simulated outcomes: 25 failures and 20 successes, at an alpha of 0.05.
A harm falls on the restarted failures alone, which is the hardest case for the gate.
"""

import argparse
import asyncio
import random
import statistics
from types import SimpleNamespace

from misstep.analysis.retest.evidence import Pair
from misstep.analysis.retest.gate import pairs_to_pass
from misstep.analysis.retest.schedule import Result, Schedule

FAILURES = [f"failure{n}" for n in range(25)]
SUCCESSES = [f"success{n}" for n in range(20)]
PATTERN = SimpleNamespace(id="all", name="all", situations=FAILURES)


def simulated(rate: float, harm: float, margin: float, seed: int) -> Result:
    rng = random.Random(seed)

    def draw(chance):
        return "success" if rng.random() < chance else "failure"

    async def play(restarts):
        return [Pair(run, draw(rate), draw(rate - harm * (run in FAILURES))) for run, _ in restarts]

    schedule = Schedule(play, 0.05, pairs_to_pass(margin), 0.2, margin=margin, seed=str(seed))
    return asyncio.run(schedule.run([PATTERN], SUCCESSES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--margin", type=float, default=0.1)
    parser.add_argument("--repeats", type=int, default=500)
    given = parser.parse_args()
    for rate in (0.5, 0.7, 0.95):
        for name, harm in (("placebo", 0.0), ("harm", given.margin)):
            results = [simulated(rate, harm, given.margin, seed) for seed in range(given.repeats)]
            passed = sum(each.gate.passed for each in results) / len(results)
            pairs = statistics.fmean(len(each.pairs) for each in results)
            print(f"Success {rate:.0%}, {name}: {passed:.1%} pass, {pairs:,.0f} pairs", flush=True)


if __name__ == "__main__":
    main()
