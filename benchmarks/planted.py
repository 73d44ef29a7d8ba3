"""What a right label costs in a whole `misstep build`, in a world of chance_worlds.py.

    python benchmarks/planted.py chain-20 [--tasks 200] [--seed 0] [--judges 0.5] [--misstep PROGRAM]

The model is simulated. Settings are the defaults, less injections, and less judges without --judges.
Every call but the rollouts is counted: those of the controls, the judges and the explainer too.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from chance_worlds import WORLDS, World, curve_of, next_state
from search_scores import ROLLOUTS, Result, Rollout, counted, row, vote
from simulated_server import SLOTS, facts_of, serve, simulated_server

QUESTION = re.compile(r"World (\S+), task (\S+), judges (\S+)\.")
STATE = re.compile(r"State (\S+) note")


@cache
def world_of(name: str, task: str) -> World:
    return WORLDS[name](random.Random(task))


def reply_to(body: dict[str, Any], rng: random.Random) -> str:
    text = body["messages"][-1]["content"]
    asked, states = QUESTION.search(text), STATE.findall(text)
    if not asked:
        return f"Here is a thought of my own, number {rng.random()}."
    world = world_of(asked[1], asked[2])
    if "response_format" in body:
        step = 0
        if len(states) >= world.size and "Faulty step" not in text:
            step = vote(curve_of(world, states[: world.size]), float(asked[3]), rng)
        return json.dumps({"reason": "The agent slipped at this step.", "step": step, "mode": "wrong_value"})
    state = next_state(world, len(states), states[-1] if states else world.start, rng)
    reply = f"State {state} note {rng.randrange(10**6)}."
    if len(states) == world.size - 1:
        reply += f" Answer: {42 if world.passing(state) else 7}"
    return reply


def write_recipe(folder: Path, url: str, arguments: argparse.Namespace) -> None:
    names = [f"{arguments.seed}-{number}" for number in range(arguments.tasks)]
    sizes = {world_of(arguments.world, name).size for name in names}
    assert len(sizes) == 1, "This world's runs differ in length, and a team has one."
    asked = f"World {arguments.world}, task {{}}, judges {arguments.judges or 0}."
    rows = [{"id": name, "question": asked.format(name), "answer": 42} for name in names]
    (folder / "tasks.json").write_text(json.dumps(rows))
    team = {"agents": [{"name": f"a{step}", "prompt": "Go on."} for step in range(sizes.pop())]}
    recipe = {
        "name": "planted",
        "models": {"m": {"engine": "endpoint", "url": url, "model": "sim", "concurrency": SLOTS}},
        "domains": {"d": {"tasks": {"path": "tasks.json"}, "team": team}},
        "inject": {"per_success": 0},
        "judges": {"models": []} if arguments.judges is None else {},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def results_in(release: Path, world: str) -> list[Result]:
    results = []
    for config, step in (
        ("failures", "if(evidence = 'replay', decisive_step, NULL)"),
        ("unresolved", "NULL"),
    ):
        files = [str(path) for path in release.glob(f"data/{config}/*.parquet")]
        sql = f"SELECT id, task_id, list_transform(steps, lambda s: s.content), {step} FROM read_parquet(?)"
        for run, task, contents, label in duckdb.execute(sql, [files]).fetchall() if files else ():
            rollout = Rollout(run, world_of(world, task), STATE.findall(" ".join(contents)), succeeded=False)
            results.append(Result(rollout, label, label is not None, 0))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Build a release in a world whose curves are known.")
    parser.add_argument("world", choices=WORLDS)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--judges", type=float, help="how often each of three names the culprit")
    parser.add_argument("--misstep", default=str(Path(sys.executable).with_name("misstep")))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, simulated_server(0, __file__) as url:
        folder = Path(scratch)
        write_recipe(folder, url, arguments)
        subprocess.run([arguments.misstep, "build", "recipe.yaml"], cwd=folder, check=True)
        results = results_in(folder / "out" / "latest", arguments.world)
        counts = counted(results)
        counts["calls"] = facts_of(url)["calls"] - arguments.tasks * ROLLOUTS * results[0].rollout.world.size
    print(row(arguments.world, [counts]))


if __name__ == "__main__":
    # The simulated server runs this file too, and passes its socket's number first.
    if sys.argv[1:] and sys.argv[1].isdecimal():
        serve(reply_to)
    else:
        main()
