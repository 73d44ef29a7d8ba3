"""Units, words of scale, mixed numbers and inequalities."""

import asyncio

import pytest

from misstep.graders import Submission, make_grader
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task


def passes(name, gold, reply, question="What is it?"):
    grader = make_grader(GraderSpec(name=name))
    return asyncio.run(grader.grade(Submission(Task("t", question, gold), reply))).passed


# A gold answer, right answers and wrong ones.
AMOUNTS = [
    (
        r"8 \text{ cm}",
        ["8", "8 cm", "8cm", "8 centimetres", r"8\,\mathrm{cm}", r"8\ \text{Centimeters}", "8 in all"],
        ["8 km", r"8 \text{ km}", "8 m", "8 in", "8 inches", r"8 \text{ cm}^2", "It is 8 km long.", "9 cm"],
    ),
    ("8 cm", ["It is 8 cm long.", r"8 \text{ cm}"], [r"8 \mbox{ mm}", "8 kg"]),
    ("8", ["8 km", r"8 \text{ apples}", "8 apples"], ["8 million", r"8 \text{ thousand}", "8 Billion"]),
    (r"15 \text{ m}^2", ["15 square meters", "15 m\u00b2", "15 sq. m"], ["15 m", "15 cubic metres"]),
    ("60 km/h", ["60 kilometres per hour", "60 kph", "60"], ["60 mph", "60 km/s", r"60 \text{ m/s}"]),
    (r"9.8 \text{ m/s}^2", [r"9.8 \text{ m s}^{-2}", "9.8 meters per second squared"], ["9.8 m/s"]),
    ("5 mW", ["5 milliwatts"], ["5 MW"]),
    (r"\$5", ["5 dollars", "$5", r"\$5 \text{ per hour}", "5"], ["5 cents", "\u20ac5"]),
    (r"30^\circ \text{C}", ["30 degrees Celsius", "30\u00b0C", r"30^\circ"], ["30\u00b0F", r"30^\circ F"]),
    (r"90^\circ", ["90 degrees", "90"], ["90 radians"]),
    ("7 p.m.", ["7 PM", r"7 \text{ pm}"], ["7 a.m.", "7 AM"]),
    ("4 km north", ["4 km"], ["4 km south"]),
    (r"44 \text{ BC}", ["44 BCE"], ["44 AD"]),
    (
        r"2.5 \text{ million}",
        [
            "2500000",
            "2.5 million",
            r"2.5 \times 10^6",
            r"2.5\text{ million people}",
            r"2{,}500 \text{ thousand}",
        ],
        ["2.5", "2.5 billion", r"2.5 \text{ billion}", "There are 2.5 billion people."],
    ),
    ("3000000000000", ["3 trillion", "The total is 3 trillion."], ["3 billion"]),
    (r"\frac{7}{4}", ["1 3/4", "1\u00be", r"1\frac{3}{4}", "1 3/4 cups", "It takes 1 3/4 cups."], ["2 3/4"]),
    ("-1 3/4", ["-1.75", r"-\frac{7}{4}"], ["-1/4", "1.75"]),
    ("13/4", ["3 1/4"], ["1 3/4"]),
]
EXPRESSIONS = [
    (
        r"7:15 \text{ p.m.}",
        ["7:15 PM", "7:15 p.m.", "7:15pm", "7:15"],
        [r"7:15 \text{ a.m.}", "7:15 AM", "7:16 p.m."],
    ),
    (r"2:30 \text{ p.m.}", [], [r"1:15 \text{ p.m.}"]),
    (r"3:00 \text{ p.m.}", ["3 pm"], ["4:00 pm"]),
    (r"8\pi \text{ cm}", [r"8\pi", r"\pi \cdot 8 \text{ cm}"], [r"8\pi \text{ km}"]),
    (r"x = 8 \text{ cm}", ["8 cm", "x = 8"], ["x = 8 km"]),
    (
        r"2 \text{ hours } 30 \text{ minutes}",
        ["2 hours 30 minutes", "2 h 30 min"],
        [r"2 \text{ hours } 45 \text{ minutes}", r"2 \text{ hours}", "2 days 30 minutes"],
    ),
    ("2m + 3s", ["3s + 2m"], ["2m + 3", "2m + 3h", "5"]),
    (r"\frac{1}{2} mg", [r"\frac{mg}{2}"], []),
    ("3 + 4i", ["4i + 3"], []),
    ("a + 2d", ["2d + a"], ["a + 2"]),
    ("21", ["21st"], []),
    ("0.25", ["25 percent", r"25\%"], []),
    ("2k", ["k + k"], ["2"]),
    ("2N", ["N + N"], ["2"]),
    ("x + 2c", ["2c + x"], ["x + 2", "x + 2d"]),
    ("2t", [r"t \cdot 2"], ["2", "2d"]),
    (
        "(-3, 3)",
        ["-3 < x < 3", "3 > x > -3", r"x \in (-3, 3)", "|x| < 3"],
        [r"-3 \le x < 3", "-3 < x < 4", "x < 3", "x^2 < 9", "x > -3 or x < 3"],
    ),
    (r"[2, \infty)", [r"x \ge 2", "x >= 2", "x \u2265 2", r"2 \leq y"], ["x > 2", r"x \le 2"]),
    (r"-1 < x \le 4", ["(-1, 4]"], ["[-1, 4]"]),
    (
        r"(-\infty, -3) \cup (3, \infty)",
        [r"x < -3 \text{ or } x > 3", "x > 3 or x < -3"],
        [r"x < -3 \text{ or } x \ge 3", "-3 < x < 3", "x > 3", r"x < -3 \text{ and } x > 3"],
    ),
    (r"x < 1 \text{ or } x > 2", [r"(-\infty, 1) \cup (2, \infty)"], ["(1, 2)"]),
]
CASES = [("numeric", *case) for case in AMOUNTS] + [("math", *case) for case in AMOUNTS + EXPRESSIONS]


@pytest.mark.parametrize(("name", "gold", "right", "wrong"), CASES, ids=[f"{c[0]} {c[1]}" for c in CASES])
@pytest.mark.parametrize("wrapper", ["Answer: %s", r"So we get \boxed{%s}."])
def test_only_the_right_answers_pass(name, gold, right, wrong, wrapper):
    assert [answer for answer in right + wrong if passes(name, gold, wrapper % answer)] == right


@pytest.mark.parametrize("name", ["numeric", "math"])
@pytest.mark.parametrize(
    ("question", "gold", "answer", "right"),
    [
        ("How many million live there?", "8", "8 million", True),
        ("How many live there, in millions?", "8 million", "8", True),
        ("How many live there, in millions?", "8", "8 billion", False),
        ("It had 5 million and gained 3 million. How many now?", "8 million", "8", False),
        ("It had 5 million and gained 3 million. How many now?", "8000000", "8 million", True),
        ("How many dozen eggs?", "7", "7 dozen", True),
    ],
)
def test_a_scale_that_the_question_gives_may_be_left_out(name, question, gold, answer, right):
    assert passes(name, gold, f"Answer: {answer}", question) == right


@pytest.mark.parametrize("name", ["numeric", "math"])
def test_a_unit_may_stand_after_the_box(name):
    right = [r"\boxed{12} kg", r"$\boxed{12}$ in total", r"\boxed{0.012} thousand kg", r"\boxed{12} bags"]
    wrong = [r"\boxed{12} \text{ g}", r"\(\boxed{12}\) grams of it.", r"$\boxed{12}$ million"]
    assert [reply for reply in right + wrong if passes(name, "12 kg", reply)] == right
