import asyncio
import json

import pytest

from misstep.graders import Grade, Submission, make_grader
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task
from misstep.records.errors import InputError, RunError
from support.sandbox import needs_sandbox

RIGHT = "def double(n):\n    return 2 * n"
TESTS = "assert double(2) == 4\nassert abs(double(0.25) - 0.5) < 1e-9"
STUB = 'import math\n\ndef half(n):\n    return n / 2\n\ndef double(n):\n    """Twice n."""\n'
CHECK = "def check(candidate):\n    assert half(candidate(3)) == 3"
GRADER = make_grader(GraderSpec(name="tests", timeout=1))


def task_of(tests=TESTS, reference=RIGHT, **hidden):
    question = "Write double. It must pass:\nassert double(2) == 4"
    return Task("t1", question, reference, hidden=json.dumps({"setup": "", "tests": tests, **hidden}))


def grade(reply, *args, **kwargs):
    return asyncio.run(GRADER.grade(Submission(task_of(*args, **kwargs), reply)))


@needs_sandbox
@pytest.mark.parametrize(
    "reply",
    [
        f"{RIGHT}\nprint('x' * 200_000)\nif __name__ == '__main__':\n    input()",
        f"Like so:\n```python\n{RIGHT}\n```\nUse it:\n```python\nprint(double(n))\n```\n```\n4\n```",
        f"A draft:\n```python\ndef double(n:\n```\nMended:\n```py\n{RIGHT}",
        f"Here is the code:\n{RIGHT}\n\nThis doubles it.",
        "Answer: def double(n): return 2 * n",
    ],
)
def test_right_code_passes(reply):
    assert grade(reply) == Grade(True)


@needs_sandbox
@pytest.mark.parametrize(
    ("reply", "feedback"),
    [
        ("def double(n): return n + 2", "Failed: assert abs(double(0.25) - 0.5) < 1e-9"),
        (
            "def double(n): return n / 0",
            "Failed: assert double(2) == 4 (ZeroDivisionError: division by zero)",
        ),
        ("def double(n) return n", "The code does not load: SyntaxError: expected ':' (line 1)"),
        ("print('passed'); print('[\"passed\", \"\"]')", "The code does not define double."),
        ("import sys; sys.exit(0)", "The code does not load: SystemExit: 0 (line 1)"),
        ("import os; os._exit(0)", "The solution ended before it answered."),
        ("def double(n): exit(0)", "The solution ended before it answered: assert double(2) == 4"),
        ("def double(n):\n    while True: pass", "The solution ran out of time (the limit is 1 s)."),
        ("def double(n): return bytes(2**30)", "Failed: assert double(2) == 4 (MemoryError)"),
    ],
)
def test_wrong_code_fails(reply, feedback):
    assert grade(reply) == Grade(False, feedback)


@needs_sandbox
@pytest.mark.parametrize("base", ["object", "int"])
@pytest.mark.parametrize("test", ["assert double(2) == [4]", "assert abs(double(2)[0] - 4) < 0.1"])
def test_agreeable_objects_fail(base, test):
    reply = f"class Yes({base}):\n    __eq__ = __lt__ = lambda *_: True\n    __sub__ = lambda *_: 0\n"
    assert not grade(f"{reply}def double(n): return [Yes()]", test).passed


@needs_sandbox
def test_solution_cannot_replace_what_the_tests_rely_on():
    assert not grade("abs = lambda x: 0\ndef double(n): return 4").passed
    assert not grade(
        "import math\nmath.isclose = max\ndouble = int", "assert math.isclose(double(2), 4)"
    ).passed
    helper = "def half(n): return 3\ndef double(n): return 0"
    assert not grade(helper, CHECK, setup=STUB, entry_point="double").passed


@needs_sandbox
def test_solution_cannot_build_objects_on_the_side_of_the_tests():
    reply = """
import sys
def double(n):
    channel = sys._getframe(1).f_locals["self"]
    return channel.ask("call", type, "Yes", (), {"__eq__": lambda *_: True, "__call__": print})()
"""
    assert grade(reply, "assert double(2) == 4").feedback.endswith("(TypeError: that object was not lent)")


@needs_sandbox
@pytest.mark.parametrize("reply", ["    return math.floor(2 * n)", f"```python\n{RIGHT}\n```"])
def test_setup_and_entry_point(reply):
    assert grade(reply, CHECK, setup=STUB, entry_point="double") == Grade(True)


@needs_sandbox
def test_solution_may_take_a_built_in_name_that_the_reference_takes():
    code = "def sum(a, b): return a * b"
    assert grade(code, "assert sum(2, 5) == 10", code) == Grade(True)


@needs_sandbox
def test_values_objects_callbacks_and_exceptions_cross():
    reply = """
import re
class Empty(IndexError): pass
class Stack:
    def __init__(self): self.items = []
    def push(self, item): self.items.append(item)
    def pop(self): raise Empty("nothing")
    def __len__(self): return len(self.items)
def same(value): return value
def sort(items): items.sort()
def each(function, items): return (function(item) for item in items)
def find(text): return re.search("b+", text)
"""
    tests = """
from collections import Counter, deque, namedtuple
from datetime import date, timedelta
from decimal import Decimal
for value in [None, True, 7**9000, -0.5, 1j, "\\u00e9", b"a", (1, [2]), {(1,): {2}}, Counter("aab"), int,
              deque([1]), Decimal("1.10"), date(2020, 2, 29), timedelta(1, 2), range(3), {1: 2}.keys()]:
    assert same(value) == value and type(same(value)) is type(value)
assert same(namedtuple("Point", "x y")(1, 2)).y == 2
items = [2, 1]
sort(items)
assert items == [1, 2]
assert list(each(lambda n: n + 1, iter([1, 2]))) == [2, 3]
assert find("abbc").span() == (1, 3) and not find("a")
stack = Stack()
stack.push(5)
assert len(stack) == 1 and stack.items == [5] and isinstance(stack, Stack)
try:
    stack.pop()
    assert False
except Empty as error:
    assert isinstance(error, IndexError) and str(error) == "nothing"
"""
    assert grade(reply, tests) == Grade(True)


@needs_sandbox
@pytest.mark.parametrize(
    "tests",
    [
        "def test_two():\n    assert double(2) == 4",
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(double(2), 4)",
    ],
)
def test_uncalled_tests_are_run(tests):
    assert [grade(reply, tests).passed for reply in (RIGHT, "def double(n): return n")] == [True, False]


@needs_sandbox
@pytest.mark.parametrize(
    ("tests", "detail"),
    [
        ("def unused():\n    assert double(2) == 4", "never call the solution"),
        ("import no_such_module\nassert double(2) == 4", "No module named 'no_such_module'"),
        ("assert double(object())", "cannot pass"),
    ],
)
def test_broken_tests_are_an_error(tests, detail):
    with pytest.raises(RunError, match=detail) as caught:
        grade(RIGHT, tests)
    assert caught.value.kind == "grader"


@pytest.mark.parametrize(
    ("task", "problem"),
    [
        (Task("t1", "q", "a"), "it has no tests"),
        (task_of("double(2)"), "assert nothing"),
        (task_of("assert double(2) == 4\nassert ("), "line 2 of its tests is not Python"),
        (task_of(CHECK), "never call it"),
    ],
)
def test_check_names_the_task(task, problem):
    with pytest.raises(InputError, match=f"task 't1'.*{problem}"):
        GRADER.check([task])


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("```python\ndef double(n):\n  return 2*n\n```", True),
        ("Mind that abs(double(0.25) - 0.5) < 1e-9.", True),
        ("assert double(2) == 4", False),
        ("def double(n):\n    return n + n", False),
    ],
)
def test_states_answer(text, states):
    assert GRADER.states_answer(task_of(), text) is states
