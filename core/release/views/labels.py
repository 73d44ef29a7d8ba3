"""The views that hold at most one row for each label, or for each mistake."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from misstep.models.text_tools import without_native_tools
from misstep.records.tape import Tape, unpack_tape
from misstep.records.taxonomy import MODES
from misstep.release.views.mistaken import prefix_hashes
from misstep.release.views.prompts import Messages, tracer_prompt
from misstep.rewards import Answer, write_answer

Row = dict[str, Any]
RECOVERED = 0.05
"""A mistake with less than this share of the loss is one that the run recovered from."""


def label_rows(failures: Iterable[Row], mistaken: Collection[str]) -> Iterator[tuple[str, Row]]:
    """Each view's row for each label. A failure comes with its `mistakes`."""
    for failure in failures:
        if _answers_the_tracers_question(failure):
            yield "sft", sft_row(failure)
            yield "grpo", grpo_row(failure)
        yield "stepwise", stepwise_row(failure, mistaken)


def dpo_rows(runs: Iterable[Row], tapes: Iterable[Row]) -> Iterator[Row]:
    """A run comes with its `mistakes`. Both inputs are sorted by run id, and a replayed run has a tape."""
    rest_of_tapes = iter(tapes)
    for run in runs:
        if run["mistakes"]:
            tape = unpack_tape(next(row for row in rest_of_tapes if row["run_id"] == run["id"]))
            yield from filter(None, (dpo_row(run, mistake, tape) for mistake in run["mistakes"]))


def source(run: Row) -> Row:
    return {"run_id": run["id"], "domain": run["domain"]}


def reply(content: str) -> Messages:
    return [{"role": "assistant", "content": content}]


def sft_row(failure: Row) -> Row:
    answer = Answer(failure["decisive_agent"], failure["decisive_step"], failure.get("reason"))
    return source(failure) | {"prompt": _prompt(failure), "completion": reply(write_answer(answer))}


def grpo_row(failure: Row) -> Row:
    label = {name: failure[name] for name in ("decisive_agent", "decisive_step")}
    return source(failure) | {"prompt": _prompt(failure)} | label


def dpo_row(run: Row, mistake: Row, tape: Tape) -> Row | None:
    """None unless a model chose the faulty action, and its request is known."""
    index, fixed = mistake["step"], mistake["fixed_content"]
    mode = MODES.get(run["failure_mode"]) if mistake["decisive"] else None
    entry, faulty = tape[index], run["steps"][index]["content"]
    if entry.model is None or entry.request is None or fixed == faulty or (mode and mode.environment):
        return None
    prompt = without_native_tools(entry.request)
    return source(run) | {"prompt": prompt, "chosen": reply(fixed), "rejected": reply(faulty), "step": index}


def stepwise_row(failure: Row, mistaken: Collection[str]) -> Row:
    """Later steps are left out: they build on the decisive one, so nothing is known of them."""
    index = failure["decisive_step"]
    return source(failure) | {
        "prompt": failure["question"] or "",
        "completions": [f"{step['agent']}: {step['content']}" for step in failure["steps"][: index + 1]],
        "labels": [text not in mistaken for text in prefix_hashes(failure)[:index]] + [False],
    }


def _answers_the_tracers_question(failure: Row) -> bool:
    """A tracer is asked for the first lasting mistake. To name a later one would clear the first.

    A review that moved the label has ruled on just that question.
    """
    if failure["original"] and failure["original"]["decisive_step"] != failure["decisive_step"]:
        return True
    earlier = [each["loss"] for each in failure["mistakes"] if each["step"] < failure["decisive_step"]]
    return not any(loss and loss["share"] >= RECOVERED for loss in earlier)


def _prompt(failure: Row) -> Messages:
    return tracer_prompt(failure["question"], failure["steps"], failure["final_answer"])
