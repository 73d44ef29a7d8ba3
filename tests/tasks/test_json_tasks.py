import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from misstep.reading import json_values
from misstep.records.errors import InputError

RECORDS = [
    {"id": "007", "question": "Zoë\u2028asks?", "answer": 1e3},
    {"id": 8, "question": "So?", "answer": True},
]
TASKS = [("007", "Zoë\u2028asks?", "1000"), ("8", "So?", "true")]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)

SAVED = {
    "t.jsonl": LINES,
    "t.jsonl.gz": gzip.compress(LINES.encode()),
    "list.json": json.dumps(RECORDS, indent=2),
    "list.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "authors": [{"name": "A"}], "data": RECORDS}),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "utf16.JSONL": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "joined.jsonl": LINES.replace("\n", "\n\ufeff", 1),
    "nan.json": json.dumps([record | {"score": float("nan")} for record in RECORDS], indent=2),
    "case.jsonl": LINES.replace('"question"', '"Question "', 1),
    "misnamed.txt": LINES,
}


@pytest.mark.parametrize("name", SAVED)
def test_every_layout_gives_the_same_tasks(read, name):
    assert read(name, SAVED[name]) == TASKS


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"id": 9, "question": "q"}', "line 3: the answer is missing"),
        ('{"id": 9, "question": "q", "answer": NaN}', "line 3: the answer is missing"),
        ('{"question": "q", "answer": 1}', "line 3: the id is missing"),
        ('{"id": "8", "question": "q", "answer": 1}', "line 3: the id '8' is also that of line 2"),
        ('{"id": 9, "question": "q", "answer": [1, 2]}', "line 3: the answer is a list or an object"),
        ('{"id": 9, "question": "q", "answer": 1, "answer": 2}', "has the key 'answer' twice"),
        (
            '{"id": 9, "question": "a\\ud83d", "answer": 1}',
            "half of a surrogate pair (U+D83D) at character 2",
        ),
        ('{"id": 9, "question": "a\\u0000b", "answer": 1}', "line 3: the question holds a NUL"),
        (
            '{"id": 9, "question": "cut',
            "line 3: not valid JSON (Unterminated string starting at line 3, column 23)",
        ),
        ("// exported", "line 3: not valid JSON"),
        ('"just text"', "line 3: expected an object"),
        pytest.param('{"answer": ' + "1" * 9000 + "}", "line 3: a number has too many digits", id="digits"),
        pytest.param("[" * 100_000, "nested more than 64 levels", id="deep"),
    ],
)
def test_a_bad_record_is_named(refusal, last, message):
    assert message in refusal("t.jsonl", LINES + last)


def test_a_list_cut_between_records_is_refused(refusal):
    assert "may be cut short" in refusal("t.json", json.dumps(RECORDS)[:-1])


def test_a_large_list_is_read_as_a_small_one(read, refusal, monkeypatch):
    monkeypatch.setattr(json_values, "LARGE_LIST", 20)
    assert read("t.json", SAVED["list.json"]) == TASKS
    assert "has the key 'answer' twice" in refusal("t.json", '[{"question": "q", "answer": 1, "answer": 2}]')
    assert read("t.json", SAVED["nan.json"]) == TASKS


def test_two_lists_of_tasks_are_refused(refusal):
    assert "each of 'train', 'test'" in refusal("t.json", json.dumps({"train": RECORDS, "test": RECORDS}))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.sampled_from(["t.jsonl", "t.csv"]), at=st.integers(0, 90), noise=st.binary(max_size=6))
def test_damage_never_escapes_as_another_error(load, name, at, noise):
    clean = (
        LINES if name == "t.jsonl" else 'id,question,answer\n1,"Two, and two?",4\n2,And three?,7\n'
    ).encode()
    try:
        tasks = load(name, clean[:at] + noise + clean[at + 1 :]).tasks
    except InputError:
        return
    assert all(b"\0" not in (task.id + task.question + task.answer).encode() for task in tasks)
