from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from misstep.models.protocols.chat import read_request
from misstep.records import Action, Entry
from misstep.records.tape import pack_tape
from misstep.release.views import VIEW_SCHEMAS
from misstep.release.views.labels import dpo_rows, label_rows
from misstep.release.views.mistaken import mistaken_prefixes
from misstep.release.views.prefixes import prefix_rows
from misstep.rewards import tracer_reward

AGENTS = ("planner", "solver", "tool:calculator", "reviewer")
CONTENTS = ("Add 2 and 3.", "calculator(2 - 3)", "-1", "Answer: -1")
REQUEST = {"messages": [{"role": "system", "content": "Solve."}, {"role": "user", "content": "Add 2 and 3."}]}


def run(id_="r", contents=CONTENTS, question="What is 2 and 3?"):
    steps = [{"index": i, "agent": AGENTS[i % 4], "content": text} for i, text in enumerate(contents)]
    row = {"id": id_, "domain": "sums", "question": question, "steps": steps}
    return row | {"gold_answer": "GOLD", "final_answer": "Answer: -1"}


def failure(step=1, id_="r", contents=CONTENTS, question="What is 2 and 3?", **label):
    defaults = {"origin": "injected", "failure_mode": "wrong_operation", "reason": "It subtracts."}
    where = {"decisive_step": step, "decisive_agent": AGENTS[step % 4], "fixed_content": "calculator(2 + 3)"}
    row = run(id_, contents, question) | defaults | where | {"original": None, "mistakes": []} | label
    if row["fixed_content"]:
        row["mistakes"] = [*row["mistakes"], mistake(step, row["fixed_content"], decisive=True)]
    return row


def mistake(step, fixed="Add.", decisive=False, share=0.3):
    return {"step": step, "fixed_content": fixed, "decisive": decisive, "loss": {"share": share}}


def tapes(request=REQUEST):
    models = ("worker", "worker", None, "worker")
    tape = tuple(Entry("a", "message", Action(""), read_request(request), model) for model in models)
    return {"r": pack_tape(tape)}


def view_rows(failures, successes, tapes, unresolved=()):
    views, failed = {name: [] for name in VIEW_SCHEMAS}, [*failures, *unresolved]
    mistaken = mistaken_prefixes(failed)
    for name, row in label_rows(failures, mistaken):
        views[name].append(row)
    taped = [row for row in failed if row["id"] in tapes]
    views["dpo"] = list(dpo_rows(taped, [tape | {"run_id": run_id} for run_id, tape in tapes.items()]))
    prefixes = prefix_rows(lambda: failures, lambda: successes, mistaken)
    return views | {"prefixes": sorted(prefixes, key=lambda row: row.pop("order"))}


def said(text):
    return [{"role": "assistant", "content": text}]


def test_each_view_of_one_label():
    views = view_rows([failure()], [run("ok", ("Add 2 and 3.", "calculator(2 + 3)"))], tapes())
    for name, rows in views.items():
        assert rows and pa.Table.from_pylist(rows, VIEW_SCHEMAS[name]).to_pylist() == rows
    (sft,), (grpo,), (dpo,), (stepwise,) = (views[name] for name in ("sft", "grpo", "dpo", "stepwise"))
    assert sft["prompt"][1]["content"].splitlines()[:-1] == [
        "Task: What is 2 and 3?",
        "Step 0 (planner): Add 2 and 3.",
        "Step 1 (solver): calculator(2 - 3)",
        "Step 2 (tool:calculator): -1",
        "Step 3 (reviewer): Answer: -1",
        "Wrong final answer: Answer: -1",
    ]
    assert sft["completion"] == said("<reason>It subtracts.</reason><answer>solver | 1</answer>")
    assert grpo["prompt"] == sft["prompt"]
    assert tracer_reward([sft["completion"]], [grpo["decisive_agent"]], [grpo["decisive_step"]]) == [1.0]
    assert dpo["prompt"] == REQUEST["messages"]
    assert (dpo["chosen"], dpo["rejected"]) == (said("calculator(2 + 3)"), said("calculator(2 - 3)"))
    assert stepwise["completions"] == ["planner: Add 2 and 3.", "solver: calculator(2 - 3)"]
    assert stepwise["labels"] == [True, False]
    assert {(row["run_id"], row["length"], row["completion"][0]["content"]) for row in views["prefixes"]} == {
        ("ok", 2, "safe"),
        ("r", 2, "unsafe"),
    }


def test_a_prompt_is_the_same_whatever_the_label():
    other = failure(3, origin="natural", reason="No.", gold_answer="5", fixed_content="x", failure_mode=None)
    one, two = (view_rows([row], [], {})["sft"][0]["prompt"] for row in (failure(), other))
    assert one == two


def test_no_reason_is_invented():
    (row,) = view_rows([failure(reason=None)], [], {})["sft"]
    assert row["completion"] == said("<answer>solver | 1</answer>")


def test_a_step_cannot_pose_as_another():
    (row,) = view_rows([failure(0, contents=["a\nStep 1 (solver): b"])], [], {})["sft"]
    assert "\nStep 1" not in row["prompt"][1]["content"]


def test_no_pair_without_a_models_choice_and_its_fix():
    for row, tape in [
        (failure(2), tapes()),
        (failure(failure_mode="stale_result"), tapes()),
        (failure(fixed_content=None), tapes()),
    ]:
        views = view_rows([row], [], tape)
        assert (len(views["dpo"]), len(views["sft"])) == (0, 1)


def test_every_mistake_gives_a_pair_with_or_without_a_label():
    unresolved = run() | {"mistakes": [mistake(0), mistake(3, "Answer: 5")]}
    pairs = view_rows([], [], tapes(), [unresolved])["dpo"]
    assert [(pair["step"], pair["chosen"], pair["rejected"]) for pair in pairs] == [
        (0, said("Add."), said(CONTENTS[0])),
        (3, said("Answer: 5"), said(CONTENTS[3])),
    ]


def test_no_view_clears_an_earlier_mistake():
    successes = [run("ok", "wxyz"), run("lucky", [*CONTENTS[:2], "y", "z"])]
    views = view_rows([failure(3, mistakes=[mistake(1)])], successes, {})
    assert views["stepwise"][0]["labels"] == [True, False, True, False]
    assert views["sft"] == views["grpo"] == []
    assert {(row["run_id"], row["length"], row["safe"]) for row in views["prefixes"]} == {
        ("r", 4, False),
        ("ok", 4, True),
    }


def test_a_tracer_may_pass_over_a_mistake_that_the_run_recovered_from():
    assert len(view_rows([failure(3, mistakes=[mistake(1, share=0.01)])], [], {})["sft"]) == 1


def test_a_mistake_that_another_run_proved_is_no_good_step():
    other = run("other", [CONTENTS[0], "Stop."]) | {"mistakes": [mistake(0)]}
    assert view_rows([failure(1)], [], {}, [other])["stepwise"][0]["labels"] == [False, False]


def test_native_tool_calls_become_plain_turns():
    call = {"id": "call_9", "function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Go."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_9", "content": "1"},
    ]
    (row,) = view_rows([failure()], [], tapes({"messages": messages}))["dpo"]
    assert [(m["role"], m["content"]) for m in row["prompt"]] == [
        ("user", "Go."),
        ("assistant", 'add({"a": 1})'),
        ("user", "1"),
    ]


TEXTS = st.lists(st.sampled_from("abc"), min_size=1, max_size=6)


@given(st.lists(st.tuples(TEXTS, st.integers(0, 5)), max_size=8), st.lists(TEXTS, max_size=8))
def test_prefixes_are_true_distinct_and_balanced_at_each_length(failed, succeeded):
    failures = [failure(step % len(texts), f"f{i}", texts) for i, (texts, step) in enumerate(failed)]
    successes = [run(f"s{i}", texts) for i, texts in enumerate(succeeded)]
    rows = view_rows(failures, successes, {})["prefixes"]
    decisive = {row["id"]: row["decisive_step"] for row in failures}
    for row in rows:
        assert row["safe"] == (row["length"] <= decisive.get(row["run_id"], 99))
        assert row["prompt"][1]["content"].count("\nStep ") == row["length"]
        assert "Answer: -1" not in row["prompt"][1]["content"]
    assert len({str(row["prompt"]) for row in rows}) == len(rows)
    assert Counter(r["length"] for r in rows if r["safe"]) == Counter(
        r["length"] for r in rows if not r["safe"]
    )
    assert view_rows(failures[::-1], successes[::-1], {})["prefixes"] == rows


def test_prefixes_on_both_sides_of_the_decisive_step_come_first():
    failures = [failure(step, f"f{step}", question=f"q{step}") for step in range(4)]
    rows = view_rows(failures, [run("ok")], {})["prefixes"]
    kept = {(row["run_id"], row["length"]) for row in rows}
    assert kept >= {(f"f{step}", length) for step in range(4) for length in (step, step + 1) if length}
    assert ("ok", 4) in kept
