import json

import pytest
from atif import Trajectory
from hypothesis import given, settings
from hypothesis import strategies as st

from misstep.pipelines.cli.export import export
from misstep.records.errors import InputError
from misstep.records.runs import Step
from misstep.traces import SourceLabel, read_traces
from support.small_release import REPLAYED, failure, small_release, steps

CALLS = '[{"name":"look","arguments":"{oops"},{"name":"add","arguments":"{\\"a\\":  2}"}]'
STEPS = steps(
    ("tool:search", "tool_result", "context"),
    ("user (vip)", "message", "Plan.\n"),
    ("solver", "tool_call", 'Both.\n\nlook({oops)\nadd({"a":  2})', CALLS),
    ("tool:add", "tool_result", "5"),
    ("tool:look", "tool_result", ""),
    ("user", "user", "Go on."),
    ("Computer_terminal", "tool_call", "calculator(2 * 3)"),
    ("tool:calculator", "tool_result", "6"),
)
LABEL = {"reason": "At step 3, é.", "failure_mode": "wrong_value", "steps": STEPS}


@pytest.fixture
def release(tmp_path):
    ids = ["../up", ".hidden", "007", "7", "a/b", "x" * 400, "README", "é"]
    rows = [
        failure(id, decisive_step=n, task_id=f"0{n}", split="test" if n else "train", **REPLAYED | LABEL)
        for n, id in enumerate(ids)
    ]
    return small_release(tmp_path / "release", rows).path


@pytest.mark.parametrize("format", ["who-and-when", "atif"])
def test_an_export_reads_back_with_its_label(release, tmp_path, format, capsys):
    export(release, format, tmp_path / "out")
    assert capsys.readouterr().out.startswith("Wrote 8 failures to ")
    assert {"%2E%2E%2Fup.json", "007.json", "7.json"} < {path.name for path in (tmp_path / "out").iterdir()}
    traces = sorted(read_traces([tmp_path / "out"]), key=lambda trace: trace.task_id)
    assert [trace.task_id for trace in traces] == [f"0{n}" for n in range(8)]
    for n, trace in enumerate(traces):
        assert trace.steps == tuple(Step(**step) for step in STEPS)
        assert trace.label == SourceLabel(n, "At step 3, é.", "wrong_value")
        assert (trace.question, trace.gold_answer, trace.final_answer) == ("What is 2 + 3?", "5", "6")
        assert trace.credit == "small v0001, model-labelled by replay"


def test_atif_is_valid(release, tmp_path):
    export(release, "atif", tmp_path / "out")
    trajectory = Trajectory.model_validate_json((tmp_path / "out" / "7.json").read_bytes())
    caller = trajectory.steps[trajectory.extra["misstep"]["decisive_step_id"] - 1]
    assert [(call.function_name, call.arguments) for call in caller.tool_calls] == [
        ("look", {}),
        ("add", {"a": 2}),
    ]
    assert [result.source_call_id for result in caller.observation.results] == ["call_2_1", "call_2_0"]


def test_one_split_in_who_and_whens_fields(release, tmp_path):
    export(release, "who-and-when", tmp_path / "out", "train")
    (record,) = (json.loads(path.read_bytes()) for path in (tmp_path / "out").iterdir())
    assert (record["mistake_step"], record["question_ID"]) == ("0", "00")
    assert record["mistake_agent"] == record["history"][0]["name"] == "tool:search"


def test_mistakes_write_nothing(release, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "7.json").write_text("mine")
    for arguments, message in [
        (("atif", tmp_path / "full"), "not an empty folder"),
        (("atif", release / "out"), "inside the release"),
        (("who_and_when", tmp_path / "out"), "Did you mean 'who-and-when'"),
        (("atif", tmp_path / "out", "tests"), "Did you mean 'test'"),
    ]:
        with pytest.raises(InputError, match=message):
            export(release, *arguments)
    assert [path.read_text() for path in (tmp_path / "full").iterdir()] == ["mine"]
    assert not (tmp_path / "out").exists()


TEXT = st.text(st.characters(codec="utf-8"), max_size=12) | st.sampled_from(["<think>a</think>\nb", "f(1)"])
STEP = st.one_of(
    st.tuples(
        st.sampled_from(["a", "user (vip)", "system", "Orchestrator"]),
        st.sampled_from(["message", "tool_call"]),
        TEXT,
    ),
    st.tuples(st.sampled_from(["tool:f", "tool:g"]), st.just("tool_result"), TEXT),
    st.tuples(st.just("user"), st.just("user"), TEXT),
)


@settings(max_examples=15, deadline=None)
@given(st.lists(st.lists(STEP, max_size=6), min_size=1, max_size=4))
def test_any_steps_come_back_from_an_export(tmp_path_factory, runs):
    folder, runs = tmp_path_factory.mktemp("any"), [steps(*run, ("a", "message", "")) for run in runs]
    rows = [
        failure(f"r{n}", task_id=f"t{n}", steps=run, decisive_step=len(run) - 1) for n, run in enumerate(runs)
    ]
    release = small_release(folder / "release", rows).path
    for format in ("who-and-when", "atif"):
        export(release, format, folder / format)
        traces = list(read_traces([folder / format]))
        assert [trace.steps for trace in traces] == [tuple(Step(**step) for step in run) for run in runs]
        assert [trace.label.step for trace in traces] == [len(run) - 1 for run in runs]
