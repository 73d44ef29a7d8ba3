import pytest

from misstep.recipe.tasks import TaskSource
from misstep.records.errors import InputError
from misstep.tasks.source import load_tasks


@pytest.fixture
def load(tmp_path):
    """Write a file, unless `content` is None, and load it."""

    def load(name, content=None, **keys):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_tasks(TaskSource(path=name, **keys), tmp_path, seed=0)

    return load


@pytest.fixture
def read(load):
    def read(*args, **keys):
        return [(task.id, task.question, task.answer) for task in load(*args, **keys).tasks]

    return read


@pytest.fixture
def refusal(load, tmp_path):
    def refusal(*args, **keys):
        with pytest.raises(InputError) as caught:
            load(*args, **keys)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
