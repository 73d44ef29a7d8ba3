import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.records import Task
from misstep.records.errors import InputError, RunError
from misstep.tools import ToolContext, make_tools
from support.sandbox import needs_sandbox

PARAGRAPHS = [
    {"title": "Orla Finn", "text": "Orla Finn is a baker. She met Dr. Voss in Tarn. She keeps bees."},
    {"title": "Tarn", "text": "Tarn is a town on a lake. Its bridge was built in 1802."},
    {"title": "Bridge", "text": "A bridge spans a river."},
    {"title": "Lake", "text": "A lake is still water."},
]


def call(name, *values, question="", context=None, **arguments):
    [tool] = make_tools([name])
    arguments |= dict(zip(tool.parameters["required"], values, strict=False))
    return asyncio.run(tool.run(ToolContext(Task("t1", question, "", json.dumps(context or {}))), arguments))


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("3 + 4", "7"),
        ("5 / 2", "2.5"),
        ("0.1 + 0.2", "0.3"),
        ("1 / 3", "0.3333333333"),
        ("$1,000 x 2.50", "2500"),
        ("6 \u00d7 2 \u00f7 4", "3"),
        ("3 + 4 = 8", "7"),
        ("2(3 + 4) =", "14"),
        ("2^70", "1180591620717411303424"),
        ("20% of 50", "10"),
        ("17 % 5", "2"),
        ("max(1, sqrt(16)) - 07", "-3"),
        (12, "12"),
        ("1 / 0", "Error: division by zero."),
        ("9**9**9", "Error: the result is too large."),
        ("(-8)^0.5", "Error: the result is not a real number."),
        ("1+" * 300 + "1", "Error: the expression is longer than 500 characters."),
    ],
)
def test_calculator(expression, result):
    assert call("calculator", expression) == result


@pytest.mark.parametrize("expression", ["", "apples + 2", "print(1)", "(1).real", "1,5", "3 +", "x + 1 = 3"])
def test_calculator_takes_only_arithmetic(expression):
    assert call("calculator", expression).startswith("Error: write only numbers")


@given(st.lists(st.sampled_from([*"0199.,+-*/%^()e ", "round(", "min("]), max_size=30).map("".join))
def test_calculator_always_answers(expression):
    result = call("calculator", expression)
    assert result.startswith("Error: ") or result.lstrip("-").replace(".", "", 1).isdigit()


def test_bad_arguments_are_explained():
    assert call("calculator", sum="1") == (
        "Error: expression: Field required; sum: Extra inputs are not permitted. Call calculator(expression)."
    )


def test_names():
    assert [tool.name for tool in make_tools(["read", "support", "read"])] == [
        *("read", "find_customer", "get_order", "cancel_order", "change_address", "refund_item")
    ]
    with pytest.raises(InputError, match="Did you mean 'calculator'"):
        make_tools(["calculater"])


def test_search_and_read():
    context = {"paragraphs": PARAGRAPHS}
    assert call("search", "When was the Tarn bridge built?", context=context).splitlines() == [
        "Tarn: Its bridge was built in 1802.",
        "Bridge: A bridge spans a river.",
        "Orla Finn: She met Dr. Voss in Tarn.",
    ]
    for query in ("zebra", "the"):
        assert call("search", query, context=context) == "No document matches. Try other words."
    assert call("read", '"tarn"', context=context) == PARAGRAPHS[1]["text"]
    assert call("read", "Orla", context=context) == (
        "Error: no document has the title 'Orla'. Did you mean 'Orla Finn'?"
    )
    with pytest.raises(RunError, match=r"^tool: task 't1' has no `paragraphs`"):
        call("search", "Tarn")


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("print('a')\n6 * 7", "a\n42"),
        ("```python\nx = 1\n```", "The code printed nothing."),
        ("x = 1\nx / 0", "Error: ZeroDivisionError: division by zero (line 2)"),
        ("exit(3)", "Error: the code ended with exit status 3."),
        ("print('a' * 5000 + 'z')", f"{'a' * 1500}\n[output cut]\n{'a' * 499}z"),
    ],
    ids=["value", "silent", "raises", "exits", "long"],
)
def test_python(code, output):
    assert call("python", code) == output


@needs_sandbox
def test_run_examples_from_the_context():
    context = {"examples": ["assert double(2) == 4", "assert math.isclose(double(3), 6)"]}
    reports = [
        call("run_examples", f"```python\ndef double(n): return {body}\n```", context=context)
        for body in ("2 * n", "n")
    ]
    assert reports[0] == "Passed 2 of 2 examples."
    assert reports[1].splitlines() == [
        "Passed 0 of 2 examples.",
        "Failed: assert double(2) == 4 (got 2)",
        "Failed: assert math.isclose(double(3), 6)",
    ]


@needs_sandbox
def test_run_examples_from_doctests_or_none():
    question = '''Complete it.
```python
from typing import List
def first(words: List[str]):
    """
    >>> first(["a", "b"])
    "a"
    >>> first(["c"]) == "c"
    """
```'''
    assert call("run_examples", "def first(words: List[str]): return words[-1]", question=question) == (
        "Passed 1 of 2 examples.\nFailed: assert first(['a', 'b']) == 'a' (got 'b')"
    )
    assert call("run_examples", "def f(): pass") == "The code loads. There are no examples to run."
    assert (
        call("run_examples", "f()") == "The code does not load: NameError: name 'f' is not defined (line 1)"
    )
