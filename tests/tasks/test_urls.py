import json
from contextlib import suppress

import fsspec
import pytest

from misstep.recipe.domains import DomainSpec
from misstep.records.errors import InputError
from misstep.sandbox.scratch import new_path
from misstep.tasks.source import load_tasks
from misstep.traces.imported import Imported


def write(url, text):
    system, path = fsspec.url_to_fs(url)
    system.makedirs(path.rpartition("/")[0], exist_ok=True)
    system.pipe_file(path, text.encode())
    return url


def tasks_at(url, folder):
    return load_tasks(DomainSpec(tasks={"path": url}).tasks, folder, 0).tasks


def copies():
    return set(new_path().parent.rglob("*"))


@pytest.mark.parametrize("text", ["question,answer\nOne?,1\n", "no,such\ncolumns,here\n"])
def test_no_copy_of_a_task_file_is_left(tmp_path, text):
    url, before = write(f"file://{tmp_path}/tasks.csv", text), copies()
    with suppress(InputError):
        tasks_at(url, tmp_path)
    assert copies() <= before


def test_no_copy_of_traces_or_their_outcomes_is_left(tmp_path):
    messages = [{"role": "user", "content": "One?"}, {"role": "assistant", "content": "2"}]
    source = {
        "paths": [write(f"file://{tmp_path}/runs.jsonl", json.dumps({"id": "a", "messages": messages}))],
        "task_id": "id",
        "outcomes": write(f"file://{tmp_path}/outcomes.json", json.dumps({"a": False})),
    }
    before = copies()
    imported = Imported(DomainSpec(traces=source).traces, tmp_path)
    assert [outcome for outcome, _ in imported.endings.values()] == ["failure"]
    assert not [path for path in copies() - before if path.is_dir() or ".json" in path.name]


@pytest.mark.parametrize("name", ["run[1]", "why?", "a*", "#1", "50%41", "{a,b}", "it's größe"])
@pytest.mark.parametrize("ending", ["", "/", "/tasks.csv"])
def test_a_urls_path_is_no_pattern(tmp_path, name, ending):
    for other in ("run1", "whyy", "ab"):
        write(f"file://{tmp_path}/{other}/tasks.csv", "question,answer\nAnother?,2\n")
    write(f"file://{tmp_path}/{name}/tasks.csv", "question,answer\nOne?,1\n")
    assert [task.question for task in tasks_at(f"file://{tmp_path}/{name}{ending}", tmp_path)] == ["One?"]
