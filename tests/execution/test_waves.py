import asyncio
import random
from contextlib import closing

import pytest

from misstep.execution.waves import Waves
from misstep.pipelines.projects import load_project
from misstep.search.priors import WAVES, Prior
from misstep.storage.journal import Journal
from support import sums
from support.cli import contents, misstep, write_recipe
from support.server import ScriptedServer


@pytest.mark.slow
def test_later_tasks_learn_the_same_priors_in_any_batches_and_order_of_replies(tmp_path):
    failures, priors = [], []
    with ScriptedServer(sums.script, latency=lambda: random.random() / 50) as server:
        for name, keys in {"one": {}, "four": {"batch_size": 5, "ray": {"workers": 2}}}.items():
            recipe = write_recipe(tmp_path / name, server.url, 18, inject={"per_success": 0}, **keys)
            misstep("build", recipe, "--out", out := tmp_path / name / "out")
            rows = contents(out / "latest")["failures"]
            failures.append({row["id"]: row | {"batch": None} for row in rows})
            with closing(Journal(out / "journal.sqlite")) as journal:
                waves = Waves(load_project(recipe, out), lambda journal=journal: journal)
                priors.append({task: asyncio.run(waves.prior("sums", task)) for task in (0, 17)})
    assert failures[0] == failures[1]
    assert priors[0] == priors[1]
    assert {(int(task) >= min(WAVES), prior != Prior()) for task, prior in priors[0].items()} == {
        (False, False),
        (True, True),
    }
