"""The ranking tracer on held-out tasks of a release, beside the best guesser. Needs the tracer extra.

    python benchmarks/tracer.py out/latest

A small release has too few test labels to measure on, so every replay-confirmed label is used, in five folds
by task. Each fold is predicted by a head whose weights and penalties come from the other four. The guessers
get the same folds, and the best of them is picked afterwards, which favours them. The encoder reads each run
once, and the head is then fitted again without some of its inputs, to show what each is worth.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from misstep.analysis.scoring.balanced import RANDOM, Balanced, balanced_guessers, position_of
from misstep.analysis.scoring.text import aligned
from misstep.labelling.tracer.encoder import Encoder
from misstep.labelling.tracer.head import EncodedRun
from misstep.labelling.tracer.saved import EncoderSpec
from misstep.release import guessers
from misstep.release.release import Release
from misstep.release.shares import Share
from misstep.release.sql import rows_of
from misstep.release.views.labels import Row
from misstep.training.config import RankerConfig, load_config
from misstep.training.ranking import encoded, held_out_steps

RESAMPLES = 10_000
VARIANTS: dict[str, Callable[[EncodedRun], EncodedRun]] = {
    "ranking tracer": lambda run: run,
    "  without the encoder": lambda run: replace(run, vectors=np.zeros((len(run.indices), 1), np.float32)),
    "  with only the encoder": lambda run: replace(run, features=[{} for _ in run.features]),
    "  without the check of equations": lambda run: replace(
        run, features=[{k: v for k, v in row.items() if "false_equation" not in k} for row in run.features]
    ),
}


def table_row(name: str, labels: Sequence[Row], hits: Sequence[bool]) -> list[str]:
    positions = [position_of(label["decisive_step"], len(label["steps"])) for label in labels]
    by_origin = [
        [hit for hit, label in zip(hits, labels, strict=True) if label["origin"] == origin]
        for origin in ("natural", "injected")
    ]
    balanced = Balanced.of(zip(positions, hits, strict=True))
    return [
        name,
        str(Share.of(sum(hits), len(hits))),
        str(balanced),
        *(f"{sum(h)} of {len(h)}" for h in by_origin),
    ]


def lead(labels: Sequence[Row], ours: Sequence[bool], theirs: Sequence[bool]) -> str:
    """The interval resamples tasks, since the labels of one task are not independent."""
    sizes, gains = Counter(label["question"] for label in labels), Counter[str]()
    for label, our, their in zip(labels, ours, theirs, strict=True):
        gains[label["question"]] += our - their
    tasks = np.array([(gains[task], size) for task, size in sizes.items()])
    drawn = np.random.default_rng(0).choice(tasks, (RESAMPLES, len(tasks))).sum(axis=1)
    low, high = np.percentile(100 * drawn[:, 0] / drawn[:, 1], [2.5, 97.5])
    return f"{100 * gains.total() / len(labels):+.0f} points (95% interval {low:+.0f} to {high:+.0f})"


def measure(path: Path, encoder: Encoder) -> None:
    with Release.open(path).connect() as connection:
        labels = list(rows_of(connection, "FROM failures WHERE evidence = 'replay' ORDER BY id"))
    guessed = guessers.guess(guessers.by_task([guessers.row_of(label) for label in labels]))
    if not guessed:
        sys.exit(f"{path} has too few tasks with replay-confirmed labels to hold any out.")
    guesses = {row["id"]: named for row, named in guessed}
    theirs = {
        name: [guesses[label["id"]][name] == label["decisive_step"] for label in labels]
        for name in guessed[0][1]
    }
    began = time.process_time()
    examples = list(encoded(labels, encoder, partial(print, file=sys.stderr)))
    seconds = time.process_time() - began
    ours = {}
    for name, change in VARIANTS.items():
        named = held_out_steps([replace(example, run=change(example.run)) for example in examples])
        ours[name] = [step == example.step for step, example in zip(named, examples, strict=True)]
    tasks, steps = len({label["question"] for label in labels}), sum(len(label["steps"]) for label in labels)
    print(f"{path}: {len(labels)} labels of {tasks} tasks. {steps} steps encoded in {seconds:.0f} CPU s.")
    rows = [table_row(name, labels, hits) for name, hits in (ours | theirs).items()]
    chance = np.mean([1 / len(label["steps"]) for label in labels])
    rows.append([RANDOM, f"{chance:.0%}", f"{balanced_guessers(guessed)[RANDOM].value:.0%}", "", ""])
    print(aligned([["", "step accuracy", "balanced", "natural", "injected"], *rows]))
    best = max(theirs, key=lambda name: sum(theirs[name]))
    print(f"Lead over the best guesser ({best}): {lead(labels, ours['ranking tracer'], theirs[best])}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("releases", nargs="+", type=Path, help="each is measured by itself")
    parser.add_argument("--config", default="ranker", help="as for `misstep train`")
    arguments = parser.parse_args()
    if not isinstance(config := load_config(arguments.config), RankerConfig):
        parser.error("--config must have `kind: ranker`")
    encoder = Encoder(EncoderSpec(model=config.model, window=config.window, step_tokens=config.step_tokens))
    for path in arguments.releases:
        measure(path, encoder)


if __name__ == "__main__":
    main()
