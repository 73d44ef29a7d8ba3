"""Trains a ranking tracer, and measures it on held-out tasks beside the guessers."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel

from misstep.labelling.tracer.encoder import Encoder, require_packages
from misstep.labelling.tracer.features import candidates
from misstep.labelling.tracer.head import EncodedRun
from misstep.labelling.tracer.saved import FILE, EncoderSpec, SavedRanker
from misstep.records import Step
from misstep.records.errors import InputError
from misstep.release import guessers
from misstep.release.manifest import Baselines
from misstep.release.release import Release
from misstep.release.shares import Share
from misstep.release.views.labels import Row
from misstep.storage.files import explained_writes, write_text
from misstep.training.config import RankerConfig
from misstep.training.head_fitting import Example, fit_head, held_out_heads
from misstep.training.inputs import check_folder, training_labels
from misstep.training.loading import choose_device

Say = Callable[[str], None]
_COLUMNS = "question, steps, final_answer, decisive_step, decisive_agent"
_PROGRESS_SECONDS = 10


class RankerRecord(BaseModel):
    """`training` in `tracer.json`."""

    config: RankerConfig
    release: str
    labels: int
    tasks: int
    seconds: float
    penalties: dict[str, float]
    held_out: Share | None
    """Step accuracy, cross-validated by task within the train split. None with too few tasks."""
    guessers: Baselines | None
    """On the same labels and folds."""

    def __str__(self) -> str:
        lines = [f"Trained on {self.labels} labels of {self.tasks} tasks in {self.seconds:.0f} s."]
        if not (self.held_out and self.guessers):
            return f"{lines[0]}\nThere are too few tasks to hold any out, so its accuracy is not known."
        name, best = max(self.guessers.steps.items(), key=lambda item: item[1].hits)
        lines += [
            "Step accuracy on held-out tasks (cross-validated within the train split):",
            f"  this tracer    {self.held_out}",
            f"  best guesser   {best}: {name}",
            f"  random step    {self.guessers.chance:.0%}",
        ]
        if self.held_out.hits <= best.hits:
            lines.append("It does not beat that guesser. More labels, from more tasks, may help.")
        return "\n".join(lines)


def train_ranker(release: Release, config: RankerConfig, out: Path, say: Say) -> RankerRecord:
    check_folder(out)
    labels = _usable_labels(release, config.max_total_steps, say)
    require_packages()
    with explained_writes(out):
        out.mkdir(parents=True, exist_ok=True)
    began, device = time.monotonic(), choose_device(config.device)
    spec = EncoderSpec(model=config.model, window=config.window, step_tokens=config.step_tokens)
    say(f"Reading {sum(len(label['steps']) for label in labels):,} steps with {config.model} ({device})")
    encoder = Encoder(spec, device)
    examples = list(encoded(labels, encoder, say))
    head, penalties = fit_head(examples)
    hits = [step == example.step for step, example in zip(held_out_steps(examples), examples, strict=False)]
    record = RankerRecord(
        config=config,
        release=release.manifest.release,
        labels=len(labels),
        tasks=len({label["question"] for label in labels}),
        penalties=penalties._asdict(),
        held_out=Share.of_labels([label["question"] for label in labels], hits) if hits else None,
        guessers=guessers.cross_validated([guessers.row_of(label) for label in labels]),
        seconds=round(time.monotonic() - began, 1),
    )
    saved = SavedRanker(encoder=encoder.spec, training=record.model_dump(mode="json"), head=head)
    write_text(out / FILE, saved.model_dump_json(indent=1))
    return record


def encoded(labels: Sequence[Row], encoder: Encoder, say: Say) -> Iterator[Example]:
    said = time.monotonic()
    for done, label in enumerate(labels, 1):
        run = label["question"] or "", _steps(label), label["final_answer"] or ""
        yield Example(
            EncodedRun.of(*run, encoder.vectors(*run)), label["decisive_step"], guessers.fold_of(label)
        )
        if time.monotonic() - said > _PROGRESS_SECONDS:
            said = time.monotonic()
            say(f"read       {done}/{len(labels)} runs")


def held_out_steps(examples: Sequence[Example]) -> list[int]:
    """The step that a head trained on the other folds names, for each example. Empty with only one fold."""
    heads = held_out_heads(examples)
    if not heads:
        return []
    return [e.run.indices[int(heads[e.fold].probabilities(e.run).argmax())] for e in examples]


def _usable_labels(release: Release, max_total_steps: int, say: Say) -> list[Row]:
    """Ids are hashes, so the first labels by id are a random sample."""
    labels: list[Row] = []
    room, of_users = max_total_steps, 0
    for label in training_labels(release, _COLUMNS):
        if label["decisive_step"] not in candidates(_steps(label)):
            of_users += 1
        elif room <= 0:
            say(f"Using a sample of {len(labels)} labels, which reaches max_total_steps ({max_total_steps}).")
            break
        else:
            labels.append(label)
            room -= len(label["steps"])
    if not labels:
        raise InputError(f"Every training label of {release.path} names a user's step. None can be learned.")
    if of_users:
        say(f"Left out, as they name a user's step: {of_users} of the labels.")
    return labels


def _steps(label: Row) -> list[Step]:
    return [Step(**step) for step in label["steps"]]
