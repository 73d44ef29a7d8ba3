"""Drives the installed `misstep` command, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from support import sums
from support.server import MODEL

MISSTEP = str(Path(sys.executable).with_name("misstep"))
PROVENANCE = ("dagster_run_id",)


def misstep(*arguments, env=None, status=0, cwd=None):
    done = subprocess.run(
        [MISSTEP, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=500,
    )
    done.output = done.stdout + done.stderr
    assert "Traceback" not in done.output, done.output
    assert done.returncode == status, done.output
    return done


def write_recipe(folder, url, tasks=8, model=None, domain=None, **keys):
    """JSON is YAML."""
    folder.mkdir(exist_ok=True)
    sums.write_tasks(folder / "tasks.jsonl", tasks)
    source = {"path": "tasks.jsonl", "licence": "CC0-1.0"}
    recipe = {
        "name": "plums",
        "models": {"worker": {"engine": "endpoint", "url": url, "model": MODEL} | (model or {})},
        "domains": {"sums": {"tasks": source} | (domain or {"team": "math"})},
    } | keys
    (folder / "recipe.yaml").write_text(json.dumps(recipe, indent=1))
    return folder / "recipe.yaml"


def rows(release, config):
    return [
        row
        for path in sorted(Path(release).glob(f"data/{config}/*"))
        for row in pq.read_table(path).to_pylist()
    ]


def manifest(release):
    return json.loads((Path(release) / "manifest.json").read_text())


def contents(release):
    """Every row of every config, provenance aside."""
    return {
        config: [
            {key: value for key, value in row.items() if key not in PROVENANCE}
            for row in rows(release, config)
        ]
        for config in manifest(release)["configs"]
    }
