from contextlib import suppress

import pytest

from misstep.environments.workspace import bubblewrap
from misstep.records.errors import RunError
from support.workspaces import needs_bubblewrap, opener, write_task


@needs_bubblewrap
def test_a_broken_sandbox_is_an_error_even_if_a_users_grader_catches_it(tmp_path, monkeypatch):
    write_task(tmp_path / "tasks")
    with pytest.raises(RunError, match=r"^sandbox: "), opener(tmp_path)() as workspace:
        monkeypatch.setattr(bubblewrap, "program", lambda: "/bin/false")
        with suppress(Exception):
            workspace.run("true")
