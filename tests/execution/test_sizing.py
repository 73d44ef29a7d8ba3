from pathlib import Path

import pytest

from misstep.execution.executor import Variant
from misstep.execution.sizing import Sizing
from misstep.pipelines.projects import load_project
from support.cli import write_recipe

CLUSTER = {"address": "127.0.0.1:1"}


@pytest.mark.parametrize(
    ("ray", "slots", "jobs", "calls", "nodes", "workers"),
    [
        (CLUSTER, 10_000, 30_000, 0, 1, 40),
        (CLUSTER, 10_000, 300, 0, 1, 2),
        (CLUSTER, 10_000, 300, 3000, 1, 12),
        (CLUSTER, 10_000, 3, 3000, 1, 3),
        (CLUSTER, 10_000, 0, 0, 9, 1),
        (CLUSTER, 100_000, 300_000, 0, 1, 64),
        (CLUSTER, 128, 384, 0, 1, 1),
        (CLUSTER, 128, 384, 0, 5, 5),
        (CLUSTER, 2, 6, 0, 5, 2),
        (CLUSTER | {"workers": 3}, 10_000, 1, 0, 1, 3),
        ({}, 10_000, 30_000, 0, 1, 4),
    ],
)
def test_workers_follow_the_slots_and_the_work(tmp_path, ray, slots, jobs, calls, nodes, workers):
    path = write_recipe(tmp_path, "http://127.0.0.1:3/v1", 1, {"concurrency": slots}, ray=ray)
    sizing = Sizing.of(Variant(load_project(path).recipe, Path()), cores=8)
    assert sizing.wanted(jobs, calls, nodes) == workers
