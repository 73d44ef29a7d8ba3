"""What users store in format 3 keeps opening. A change that fails this needs a new format and a migration."""

import shutil

import pytest

from misstep.execution.build import Build
from misstep.pipelines.projects import load_project
from misstep.release.assemble import assemble
from support.cli import contents
from support.in_process import build_here
from support.stored import copy_of


class NoModel:
    async def complete(self, request, seed, usage):
        pytest.fail("A model was called.")


@pytest.mark.parametrize("partitions_lost", [False, True])
def test_the_partitions_or_the_journal_give_the_same_rows_with_no_model_call(tmp_path, partitions_lost):
    stored = copy_of("format_3", tmp_path)
    if partitions_lost:
        shutil.rmtree(stored / "partitions")
    assert bool(build_here(stored / "recipe.yaml", stored, NoModel()).ran) == partitions_lost
    with Build(load_project(stored / "recipe.yaml"), stored) as build:
        assert contents(assemble(build).path) == contents(stored / "release")
