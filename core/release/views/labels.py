"""The views that hold at most one row for each label."""

from collections.abc import Iterable, Iterator
from typing import Any

from misstep.models.text_tools import without_native_tools
from misstep.records.tape import Tape, unpack_tape
from misstep.records.taxonomy import MODES
from misstep.release.views.prompts import Messages, tracer_prompt
from misstep.rewards import Answer, write_answer

Row = dict[str, Any]


def label_rows(failures: Iterable[Row], tapes: Iterable[Row]) -> Iterator[tuple[str, Row]]:
    """Each view's row for each label. Both inputs are sorted by run id, and an imported run has no tape."""
    rest = iter(tapes)
    tape = next(rest, None)
    for failure in failures:
        while tape and tape["run_id"] < failure["id"]:
            tape = next(rest, None)
        yield "sft", sft_row(failure)
        yield "grpo", grpo_row(failure)
        yield "stepwise", stepwise_row(failure)
        if tape and tape["run_id"] == failure["id"]:
            pair = dpo_row(failure, unpack_tape(tape))
            if pair:
                yield "dpo", pair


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


def dpo_row(failure: Row, tape: Tape) -> Row | None:
    """None unless a model chose the faulty action, and both its request and a fixed action are known."""
    index, fixed = failure["decisive_step"], failure.get("fixed_content")
    mode = MODES.get(failure.get("failure_mode") or "")
    if not tape or fixed is None or (mode and mode.environment):
        return None
    entry, faulty = tape[index], failure["steps"][index]["content"]
    if entry.model is None or entry.request is None or fixed == faulty:
        return None
    prompt = without_native_tools(entry.request)
    return source(failure) | {"prompt": prompt, "chosen": reply(fixed), "rejected": reply(faulty)}


def stepwise_row(failure: Row) -> Row:
    """Later steps are left out: they build on the mistake, so nothing is known of them."""
    index = failure["decisive_step"]
    return source(failure) | {
        "prompt": failure["question"] or "",
        "completions": [f"{step['agent']}: {step['content']}" for step in failure["steps"][: index + 1]],
        "labels": [True] * index + [False],
    }


def _prompt(failure: Row) -> Messages:
    return tracer_prompt(failure["question"], failure["steps"], failure["final_answer"])
