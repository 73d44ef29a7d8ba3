"""Replies as models write them."""

import asyncio
import json

import pytest

from misstep.graders import Submission, make_grader
from misstep.graders.gold_check import gold_warnings
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from support.stored import FIXTURES

CASES = [json.loads(line) for line in (FIXTURES / "cases" / "replies.jsonl").read_text().splitlines()]
METAL = "Which is a metal?\nA. Neon\nB. Iron\nC. Sulphur"


def passes(name, gold, reply, question=METAL, **spec):
    grader = make_grader(GraderSpec(name=name, **spec))
    return asyncio.run(grader.grade(Submission(Task("t", question, gold), reply))).passed


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['kind']}-{case['grader']}")
def test_each_reported_reply(case):
    assert passes(case["grader"], case["gold"], case["reply"], case["question"]) == case["should_pass"]


TWELVE = [
    "## Final Answer\n\n12",
    "**Answer: 12**",
    "**Answer**: `12`",
    "The answer is 12. That took 3 steps.",
    "The answer is 12.\n\nThe answer is 3 times the bags.",
    "Answer: 12\n\nA check of the answer: 3 bags of 4.",
    "\\boxed{11}. Wait, the answer is 12.",
    "Final answer: the total is\n$$\n12\n$$",
    "\\[ \\boxed{\\text{Answer: } 12} \\]",
    "The answer is\n\\begin{equation}\n12\n\\end{equation}",
    "\\boxed{12 \\text{ bolts}}",
    "### 1. Count\n3 bags\n\n#### 2) Multiply\nSo there are 12.",
    "<answer>\n$12$\n</answer> I used 3 bags.",
    "\\boxed{12}, that is \\boxed{12}",
]
NOT_TWELVE = [
    "\\boxed{12}. Wait, the answer is 13.",
    "\\boxed{12\\sqrt{2}}",
    "\\boxed{\\sqrt{12}}",
    "Answer: 12\u03c0",
    "\\boxed{\\frac{\\pi}{12}}",
    "Answer: 12\u00b2",
    "\\boxed{11} or \\boxed{12}",
    "Answer: \u221212",
]
KINDS = [
    ("numeric", "12", [*TWELVE, "That is **12** bolts from 3 bags.", "Answer: \uff11\uff12"], NOT_TWELVE),
    ("math", "12", TWELVE, NOT_TWELVE),
    ("numeric", "2e-9", ["2 \u00d7 10\u207b\u2079", "\\boxed{2 \\cdot 10^{-9}}", "0.000000002"], ["3e-9"]),
    ("numeric", "6561", ["\\boxed{3^8}", "Answer: 6 561"], []),
    ("numeric", "90", ["\\boxed{90^\\circ}", "Answer: 90\u00b0"], []),
    ("numeric", "2.5", ["Answer: 2\u00bd", "\\boxed{\\frac52}"], []),
    ("math", "2 \\times 10^{-9}", ["\\boxed{0.000000002}"], ["\\boxed{0}", "\\boxed{0.000000003}"]),
    ("math", "22,500", ["22500", "\\boxed{22{,}500}"], ["22", "500"]),
    ("math", "52_8", ["52_{8}"], ["52_9"]),
    ("math", "15\\mbox{ cm}^2", ["15", "15\\,\\text{cm}^2\\,"], ["15\\text{ cm}^3"]),
    ("math", "(1, 10^{-20})", [], ["\\boxed{(1, 10^{-21})}"]),
    ("math", "\\frac{\\pi\\sqrt{2}}{2}", ["Answer: \u03c0\u221a2/2", "Answer: pi*sqrt(2)/2"], ["\u03c0/2"]),
    ("math", "\\frac{1}{2}", ["The answer is $\\dfrac12$. It follows from $x = 3$."], []),
    (
        "choice",
        "B",
        [
            "**B. Iron**",
            "The answer is **(B)**, not (A).",
            "Option A is wrong. Option B fits.",
            "A. Neon is a gas.\nB. Iron conducts.\nC. Sulphur does not.\n\nSo I pick option B.",
            "B\n\nNeon and sulphur do not conduct.",
            "Answer: $\\textbf{(B)}$",
            "Answer: A\nActually, the answer is B.",
        ],
        ["It cannot be B.", "A. Neon\nB. Iron", "B is wrong.", "The answer is not iron.", "Answer: B, C"],
    ),
    (
        "exact",
        "Oslo",
        ["The answer is Oslo. That answer is from the map.", "\\boxed{\\text{Oslo}}", "`Oslo`"],
        ["Answer: Oslo\nActually, the answer is Bergen.", "Oslo. Or Bergen."],
    ),
    ("exact", "__init__", ["Answer: __init__"], []),
    (
        "tool_call",
        '[{"timer": {"minutes": [10], "label": ["", "tea"]}}]',
        [
            "timer(minutes=10)",
            'I will call timer({"minutes": 10.0, "label": "Tea"}).',
            '<tool_call>{"name": "timer", "arguments": {"minutes": 10}}</tool_call>',
            '```json\n[{"function": {"name": "timer", "arguments": "{\\"minutes\\": 10}"}}]\n```',
            "I need timer(minutes=10):\n```\ntimer(minutes=10)\n```",
        ],
        ["timer(minutes=1)", "timer()", "alarm(minutes=10)", "timer(minutes=10, loud=True)", "ten minutes"],
    ),
    (
        "tool_call",
        "[a.b(x=1), a.b(x=true)]",
        ["a.b(x=True)\na.b(x=1)"],
        ["a.b(x=1)\na.b(x=1)", "a.b(x=1)", "a.b(x=1) a.b(x=True) c()"],
    ),
]


@pytest.mark.parametrize(("name", "gold", "right", "wrong"), KINDS, ids=[f"{k[0]} {k[1]}" for k in KINDS])
def test_other_forms_of_each_kind(name, gold, right, wrong):
    assert [reply for reply in right + wrong if passes(name, gold, reply)] == right


def test_a_number_that_the_question_gave_is_not_preferred():
    assert passes("numeric", "12", "She runs 3 laps in 12 minutes.", "How long do 3 laps take?")


def test_a_tolerance_that_is_given_is_absolute():
    assert passes("numeric", "2e-9", "0", tolerance=1e-6)


def test_gold_answers_that_no_usual_reply_matches_are_warned_of():
    grader = make_grader(GraderSpec(name="exact"))
    (warning,) = gold_warnings("exact", grader, [Task("a", "?", "Oslo"), Task("b", "?", "Oslo\nBergen")])
    assert "in 1 of 2 tasks" in warning and "task 'b'" in warning
