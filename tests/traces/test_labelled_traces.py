import json

import pytest

from misstep.traces import SourceLabel, read_traces

TEAM = {
    "question": "How tall?",
    "question_ID": "007",
    "ground_truth": 12,
    "history": [
        {"role": "human", "content": "How tall?\n"},
        {"role": "Lead (-> Surfer)", "content": "Look it up."},
        {"role": "Surfer", "content": "It is 21."},
        {"role": "Lead (thought)", "content": "Done.\nFINAL ANSWER: 21\nbye"},
    ],
    "mistake_agent": "surfer",
    "mistake_step": "2",
    "mistake_reason": "Misread.",
}
MESSAGES = [("system", "Be kind."), ("user", "Refund me."), ("assistant", "No."), ("user", "Oh.")]
RUN = {
    "task_id": 4,
    "reward": 0.0,
    "traj": [{"role": role, "content": text, "index": n} for n, (role, text) in enumerate(MESSAGES, 1)],
}


def truth(trajectory=4, **cause):
    root = {
        "failure_id": 8,
        "step_number": 3,
        "step_reason": "At step 3 it refuses.",
        "failure_category": "Instruction Adherence Failure",
        "failed_agent": "Assistant",
    }
    failures = [{"failure_id": 7, "step_number": 4}, root | cause]
    return {"trajectory_id": trajectory, "failures": failures, "root_cause": {"failure_id": 8}}


def read_all(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(value))
    return list(read_traces([folder]))


def test_the_label_follows_the_renumbering(read, turns):
    (trace,) = read(TEAM)
    assert [agent for agent, _, _ in turns(trace)] == ["Lead", "Surfer", "Lead"]
    assert trace.label == SourceLabel(1, "Misread.", None)
    assert (trace.task_id, trace.gold_answer, trace.final_answer) == ("007", "12", "21")
    assert (trace.credit, trace.licence) == ("A set in Who&When's layout, labelled by its makers", None)


def test_a_labelled_opening_is_kept_and_a_wrong_agent_is_noted(read, turns):
    (trace,) = read(TEAM | {"mistake_step": 0})
    assert turns(trace)[0] == ("user", "user", "How tall?\n")
    reason = "Misread. [The source names surfer, but user speaks at this step.]"
    assert trace.label == SourceLabel(0, reason, None)


def test_a_generated_team_is_named_by_name(read, turns):
    said = [
        ("Coder", "You are given..."),
        ("Computer_terminal", "21"),
        ("tool:x", "21"),
        ("Coder", "TERMINATE"),
    ]
    history = [{"role": "user", "name": name, "content": text} for name, text in said]
    (trace,) = read(TEAM | {"history": history, "mistake_step": "1", "mistake_agent": "Computer_terminal"})
    assert [agent for agent, _, _ in turns(trace)] == ["Coder", "tool:Computer_terminal", "tool x", "Coder"]
    assert (trace.label, trace.final_answer) == (SourceLabel(1, "Misread.", None), "21")


@pytest.mark.parametrize(
    ("step", "reason"),
    [("4", "names step 4"), (-1, "names step -1"), ("two", "whole number"), (True, "whole number")],
)
def test_a_label_that_names_no_step_is_rejected(read, step, reason):
    assert reason in read(TEAM | {"mistake_step": step})[0].reason


def test_agentrx_takes_the_root_cause_from_anywhere(tmp_path):
    plain = RUN | {"traj": [{"role": role, "content": text} for role, text in MESSAGES]}
    files = {"a/runs.json": [RUN], "b/tau.json": [plain], "c/truth.json": [truth(), truth(5)]}
    labelled, other, left = read_all(tmp_path, files)
    reason = "At step 3 it refuses. [The source's step 3 is step 0 here.]"
    assert labelled.label == SourceLabel(0, reason, "ignored_constraint")
    assert labelled.credit.startswith("AgentRx")
    assert (other.format, other.label) == ("openai_chat", None)
    assert (left.record, left.reason) == (
        "record 2",
        "it labels the trajectory 5, which is not among the files given",
    )


def test_each_set_takes_its_own_ground_truth(tmp_path):
    second = truth(step_number=2, failure_category="System Failure")
    files = {"a/r.json": [RUN], "a/t.json": [truth()], "b/r.json": [RUN | {"trial": 1}], "b/t.json": [second]}
    traces = read_all(tmp_path, files)
    assert [trace.steps[trace.label.step].content for trace in traces] == ["No.", "Refund me."]
    assert traces[1].label.mode is None


def test_one_label_is_never_given_to_two_runs(tmp_path):
    first, second = read_all(tmp_path, {"r.json": [RUN, RUN | {"trial": 1}], "t.json": [truth()]})
    assert first.label.step == 0
    assert "already belongs to another run" in second.reason
