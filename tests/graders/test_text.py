import asyncio
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.graders import Grade, Submission, make_grader
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import InputError, RunError

QUESTION = "Which is a metal?\nA. Neon\nB. Iron\nC. Table salt"


def grade(name, gold, reply, **spec):
    grader = make_grader(GraderSpec(name=name, **spec))
    return asyncio.run(grader.grade(Submission(Task("t1", QUESTION, gold), reply)))


CASES = {
    "numeric": [
        (
            "5",
            ["Answer: 5", r"\boxed{5} of 9", "3 then\n#### 5", "$5.00", "**Answer:**\n5 cats in 3 boxes"],
            [],
        ),
        ("5", ["10-5", "5 m^2", "5 cm2", "Answer: 2 + 3 = 5.", "Answer: five", "Answer: in 2 days, 5"], []),
        ("5", [], ["15", "-5", "5.5", "0.5", "5 then 6", "Answer: 5 or 6", "Answer: 5 + 1", "", "9" * 9000]),
        ("1,000", ["1000", "It costs $1,000.", r"\boxed{1{,}000}", "1e3", "1 thousand"], ["1", "1,0000"]),
        ("2.5", ["5/2", "2 1/2 cups", r"\boxed{\frac{5}{2}}"], ["2", "5/0", "1e999"]),
        ("-3", ["-3", "\u22123 degrees", "-$3", "$-3", "x = -3"], ["3", "7-3"]),
        ("2880000", ["2,880,000"], ["2880001"]),
    ],
    "math": [
        (r"\frac{1}{2}", ["0.5", r"So it is $\frac{2}{4}$", "The answer is 1/2."], ["2", "no idea", ""]),
        ("x^2 + 2x + 1", [r"\boxed{(x+1)^2}", "Answer: (x + 1)**2"], ["1", "Answer: x^2 + 1"]),
        (r"2\sqrt{2}", [r"Answer: $\sqrt{8}$"], ["2"]),
        (r"\{1, 2\}", [r"\boxed{\{2, 1\}}"], [r"\boxed{\{1, 3\}}"]),
        ("1000", ["Answer: $1,000", "Answer: 1000 apples"], ["Answer: 100 apples"]),
    ],
    "exact": [
        ("New York", ["new  york.", 'I looked.\nAnswer: "New York"'], ["York", "New York City", ""]),
        ("007", ["007"], ["7"]),
        (".5", [".5"], ["5"]),
    ],
    "choice": [
        ("B", ["b", "(B)", "B. Iron", "The answer is B.", "iron", "I pick option B", "A metal? Iron."], []),
        ("B", [], ["A", "Answer: B or C", "Neon or iron", "Because", ""]),
        ("A", ["Answer: A"], ["A metal is hard"]),
        ("Table salt", ["C"], ["B"]),
    ],
    "f1": [
        ("The Grand Canal", ["grand canal!", "Let me see.\nAnswer: a Grand Canal route"], ["Suez Canal", ""]),
        ("yes", ["Yes.", "Answer: yes"], ["no", "yes and no"]),
        ("no way", [], ["no"]),
    ],
}


@pytest.mark.parametrize(
    ("name", "gold", "right", "wrong"), [(name, *case) for name, cases in CASES.items() for case in cases]
)
def test_verdicts(name, gold, right, wrong):
    assert [reply for reply in right + wrong if grade(name, gold, reply).passed] == right


def test_feedback_and_settings():
    assert grade("numeric", "2.5", "3") == Grade(False, "Expected 2.5, got 3.")
    assert grade("numeric", "2.5", "2.51", tolerance=0.01) == Grade(True)
    assert grade("f1", "red fox", "red hen") == Grade(False, "Expected 'red fox', got 'red hen' (F1 0.50).")
    assert grade("f1", "red fox", "red hen", threshold=0.5) == Grade(True)


@given(st.decimals(-(10**12), 10**12, places=2))
def test_any_amount_is_read_exactly(amount):
    assert grade("numeric", str(amount), f"That makes {amount:,} dollars.").passed
    assert not grade("numeric", str(amount), f"That makes {amount + Decimal('0.01'):,} dollars.").passed


@given(st.lists(st.sampled_from([*"019.,/-e ${}\n\u0663", "Answer:", r"\boxed{", r"\frac{"])).map("".join))
def test_no_reply_breaks_a_grader(reply):
    for name, gold in [("numeric", "777"), ("exact", "x"), ("choice", "B"), ("f1", "x")]:
        assert not grade(name, gold, reply).passed


def test_math_stops_an_endless_comparison_and_carries_on():
    with pytest.raises(RunError, match="could not compare the answers in 1 s"):
        grade("math", "2", r"\boxed{9^{9^{9^{9}}}}", timeout=1)
    assert grade("math", "2", r"\boxed{\sqrt{4}}").passed


@pytest.mark.parametrize(
    ("name", "gold", "stating", "silent"),
    [
        ("numeric", "1000", "so $1,000.00 in all", "add 10000 and 0.1000"),
        ("math", "x^2 + 1", "we get x^2+1 here", "we get x^2+12"),
        ("math", r"\frac{1}{2}", "it is 0.5", "take 1 and 2"),
        ("exact", "art", "It is Art.", "a start"),
        ("exact", "5", "It is 5.", "It is 2.5 or 5.1"),
        ("choice", "A", "The answer is A.", "A metal conducts."),
        ("f1", "The Hague", "a Hague-based court", "Haguenau"),
    ],
)
def test_states_answer(name, gold, stating, silent):
    grader, task = make_grader(GraderSpec(name=name)), Task("t1", QUESTION, gold)
    assert (grader.states_answer(task, stating), grader.states_answer(task, silent)) == (True, False)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("numeric", "$4", "four"), ("numeric", "4", "3 or 4"), ("choice", "iron", "2"), ("f1", "x", " ")],
)
def test_check_names_unusable_gold_answers(name, good, bad):
    with pytest.raises(InputError, match=f"for task 't2' \\(answer '{bad}'\\)\\."):
        make_grader(GraderSpec(name=name)).check([Task("t1", QUESTION, good), Task("t2", QUESTION, bad)])


def test_unknown_grader():
    with pytest.raises(InputError, match="Did you mean 'numeric'"):
        make_grader(GraderSpec(name="numerical"))
