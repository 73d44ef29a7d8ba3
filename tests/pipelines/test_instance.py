import subprocess
import sys

import pytest

from misstep.pipelines.instance import dagster_home, open_instance
from misstep.records.errors import InputError


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("telemetry: [", "flow"),
        ("telemtry: {enabled: false}", "telemtry"),
        ("storage: {postgres: {postgres_url: 'postgresql://me:hunter2@127.0.0.1:1/x', x: 1}}", "postgres"),
        ("storage: {postgres: {postgres_db: {password: hunter2, x: 1}}}", "postgres"),
    ],
)
def test_a_broken_dagster_yaml_is_named_and_its_password_is_not(tmp_path, settings, cause):
    (dagster_home(tmp_path) / "dagster.yaml").write_text(settings)
    with pytest.raises(InputError, match=f"dagster.yaml: .*{cause}") as refusal:
        open_instance(tmp_path)
    assert "hunter2" not in str(refusal.value)


KILLED_AT_A_TABLE = """
import os, pathlib, sys
import sqlalchemy
from misstep.pipelines.instance import open_instance

@sqlalchemy.event.listens_for(sqlalchemy.Table, "before_create")
def die(table, *_, **__):
    if table.name == "dynamic_partitions":
        os._exit(9)

open_instance(pathlib.Path(sys.argv[1]))
"""


def test_a_kill_while_the_databases_are_made_leaves_a_folder_that_works(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_AT_A_TABLE, tmp_path], check=False).returncode == 9
    with open_instance(tmp_path) as instance:
        instance.add_dynamic_partitions("batches", ["0"])
    with open_instance(tmp_path) as instance:
        assert instance.get_dynamic_partitions("batches") == ["0"]
