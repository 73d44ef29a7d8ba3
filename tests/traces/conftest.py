import json

import pytest

from misstep.traces import read_traces


@pytest.fixture
def read(tmp_path):
    """Write a file, from bytes, text or a JSON value, and read it."""

    def read(content, name="trace.json"):
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(read_traces([tmp_path / name]))

    return read


@pytest.fixture
def turns():
    def turns(trace):
        assert [step.index for step in trace.steps] == list(range(len(trace.steps)))
        return [(step.agent, step.kind, step.content) for step in trace.steps]

    return turns
