import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from misstep.records.errors import InputError
from misstep.traces import Rejected, Trace, documents, read_traces, transcript


def chat(answer="5", **more):
    messages = [{"role": "user", "content": "2+3?"}, {"role": "assistant", "content": answer}]
    return json.dumps({"messages": messages} | more)


def summary(items):
    return [item.final_answer if isinstance(item, Trace) else item.record for item in items]


def test_a_folder_is_walked_in_order_and_once(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    for name in ("b.json", "a/z", "LICENSE.x", "README.md", ".hidden.json", "license_check.json"):
        (tmp_path / name).write_text(chat(name))
    assert summary(read_traces([tmp_path, tmp_path / "b.json"])) == ["a/z", "b.json", "license_check.json"]
    with pytest.raises(InputError, match="gone does not exist"):
        read_traces([tmp_path, tmp_path / "gone"])


def test_an_id_depends_on_content_alone(read):
    texts = [chat(), "\ufeff" + chat(), chat().encode("utf-16"), gzip.compress(chat().encode())]
    assert len({read(text, f"{n}.json")[0].id for n, text in enumerate(texts)}) == 1
    one, repeat, other = read(f"[{chat()}, {chat()}, {chat(trial=2)}]")
    assert repeat.reason == "it repeats record 1 of trace.json"
    assert one.id != other.id and one.task_id == other.task_id


def test_no_record_is_mistaken_for_spans_and_lost(read):
    lines = [chat("a", spans=[]), chat("b", name="n", trace_id="t"), '{"spans": []}', chat("c", role="tutor")]
    assert summary(read("\n".join(lines))) == ["a", "b", "line 3", "c"]


def test_a_bad_line_spoils_only_itself(read):
    lines = ['{"messages": [{"ro', chat("a"), "", '{"messages": 3}', "[" * 5000, chat("é"), chat("b")]
    items = read("\r\n".join(lines).replace("\\u00e9", "é").encode("latin-1"))
    assert summary(items) == ["line 1", "a", "line 4", "line 5", "line 6", "b"]
    assert (items[2].reason, items[2].raw) == ("`messages` must be a list of objects", '{"messages": 3}')
    assert "UTF-8" in items[4].reason


def test_a_list_is_read_up_to_its_break(read):
    items = read(f"[\n{chat('a')},\nnull,\n{chat('b')},\n{chat('c')[:30]}")
    assert summary(items) == ["a", "record 2", "b", "record 4 onwards"]
    assert "cut short" in items[3].reason


def test_no_trace_is_read_from_a_list_of_spans_that_breaks_off(read):
    attributes = {"openinference.span.kind": "LLM", "input.value": "Q", "output.value": "A"}
    spans = [{"name": "s", "traceId": name, "attributes": attributes} for name in "aba"]
    assert summary(read(json.dumps(spans[:2]))) == ["A", "A"]
    assert summary(read(json.dumps(spans)[:-9])) == ["record 3 onwards", "trace a", "trace b"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "holds no records"),
        ("[]", "holds no records"),
        ("a,b\n1,2\n", "not JSON"),
        ("1,2\n3,4\n", "not a JSON object"),
        (b"\x89PNG\x00\xff", "not JSON"),
        (b"PK\x03\x04broken", "cannot be read"),
        (b"\x1f\x8bbroken", "cannot be read"),
        ('{"hello": 1}', "in no format"),
        ('{"n": ' + "9" * 5000 + "}", "number too long"),
        (chat(deep=json.loads("[" * 101 + "]" * 101)), "nested more than 100"),
        ('{"a":' * 100_000, "nested more than 100"),
        ('[{"role": "assistant", "content": "Hi"}]', "no task"),
        ('[{"role": "user", "content": "Hi"}]', "no steps"),
        ('[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "A"}, {"ro', "not JSON"),
        ('{"question": "Q", "history": [{"role": "a"}]}', "lacks the field 'content'"),
        ('{"eval": {}, "status": "error"}', "no samples"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_file_is_rejected_with_its_reason(read, content, reason):
    (rejected,) = read(content)
    assert reason in rejected.reason
    assert rejected.file.endswith("trace.json")


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_CHARACTERS", 500)
    monkeypatch.setattr(transcript, "MAX_TEXT", 100)
    first, huge, long, last = read("\n".join([chat("a"), chat("x" * 2000), chat("x" * 100), chat("b")]))
    assert "larger than" in huge.reason and "longer than 100" in long.reason
    assert summary([first, huge, last]) == ["a", "line 2", "b"]


def test_half_a_surrogate_pair_is_replaced(read):
    (trace,) = read(chat("a\ud83d 😀", id="\udc00"))
    assert (trace.final_answer, trace.task_id) == ("a\ufffd 😀", "\ufffd")


SPAN = {"name": "s", "traceId": "t", "end_time": 1, "events": [], "status": {}}
CALL = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "Q", "index": 1},
    {"role": "assistant", "tool_calls": [CALL], "index": 2},
]
RECORDS = [
    {"task_id": 1, "traj": MESSAGES, "reward": 0},
    {"question": "Q", "history": [{"role": "a", "content": "A"}], "mistake_step": "0", "misstep": {}},
    {"id": 1, "epoch": 1, "input": "Q", "messages": MESSAGES, "scores": {"a": {"value": "C"}}},
    {"trajectory": [], "history": MESSAGES, "info": {"exit_status": "x"}},
    {"schema_version": "ATIF", "steps": [{"source": "user", "message": "Q"}, {"source": "agent"}]},
    {"spans": [SPAN | {"attributes": {"gen_ai.input.messages": MESSAGES, "gen_ai.output": "A"}}]},
    {"spans": [SPAN | {"attributes": {"openinference.span.kind": "LLM", "input.value": "Q"}}]},
]


def spoiled(value):
    """The value with any one part of it replaced."""
    junk = st.sampled_from(
        [None, True, -1, 1e999, "", "\ud800", [], [None], {}, {"type": []}, [{"type": {}}]]
    )
    if not value or not isinstance(value, dict | list):
        return junk
    if isinstance(value, dict):
        parts = [spoiled(item).map(lambda new, key=key: value | {key: new}) for key, item in value.items()]
    else:
        parts = [
            spoiled(x).map(lambda new, n=n: [*value[:n], new, *value[n + 1 :]]) for n, x in enumerate(value)
        ]
    return st.one_of(*parts, junk)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.one_of(*map(spoiled, RECORDS)))
def test_a_spoiled_record_never_stops_the_file(read, record):
    items = read(f"{json.dumps(record)}\n{chat('last')}\n", "runs.jsonl")
    assert "last" in summary(items)
    assert all(isinstance(item, Rejected) or item.question for item in items)
