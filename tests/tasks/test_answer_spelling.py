import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.reading.numbers import parse, spell


def table(answers, separator=","):
    rows = [("question", "answer"), *enumerate(answers)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize(
    ("written", "separator", "expected"),
    [
        (["1,000", "1000.0", "1e3", "1.00E+03", "1 000", "1'000", "\uff11000"], ",", ["1000"] * 7),
        (["2.50", "\u22125", "-0.0", "1.234", "1,234.50"], ",", ["2.5", "-5", "0", "1.234", "1234.5"]),
        (["2,5", "1.234", "1,234", "1.234.567,80"], ";", ["2.5", "1234", "1.234", "1234567.8"]),
        (["2.5", "1.234", "1,234"], ";", ["2.5", "1.234", "1234"]),
        (["1" * 40 + ".0"], ",", ["1" * 40]),
    ],
)
def test_numbers_get_one_spelling(read, written, separator, expected):
    assert [task[2] for task in read("t.csv", table(written, separator))] == expected


@pytest.mark.parametrize("separator", ",;")
def test_text_is_untouched(read, separator):
    written = [
        "007",
        "3.10",
        "12e4",
        "100 200",
        "$1,000",
        "50%",
        "1/2",
        "+4930",
        "None",
        "10.100.100.100",
        "1,2,3",
    ]
    assert [task[2] for task in read("t.csv", table(written, separator))] == written


@pytest.mark.parametrize(
    ("written", "separator", "doubt", "by_point", "by_comma"),
    [("1.234", ";", "1.234 or 1234", "1.234", "1234"), ("2,5", ",", "just that text or 2.5", "2,5", "2.5")],
)
def test_a_number_with_two_meanings_needs_the_key(
    read, refusal, written, separator, doubt, by_point, by_comma
):
    message = refusal("t.csv", table(["7", written], separator))
    assert message.startswith(f"t.csv, row 3: the answer '{written}' may mean {doubt}. Set tasks.decimal")
    assert read("t.csv", decimal=".")[1][2] == by_point
    assert read("t.csv", decimal=",")[1][2] == by_comma


@pytest.mark.parametrize("written", ["2,5", "(1,234.5)", "12-", "#DIV/0!"])
def test_a_doubtful_answer_is_kept_and_warned_of_once(load, written):
    loaded = load("t.csv", table(["Paris", written, written]))
    assert loaded.tasks[1].answer == written
    (warning,) = loaded.warnings
    assert f"row 3: the answer {written!r}" in warning


@given(st.decimals(-(10**12), 10**12, places=4))
def test_spelling_keeps_the_value(number):
    assert parse(spell(number)) == parse(f"{number:,f}") == number
