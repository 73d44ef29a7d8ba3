"""A sample of the sweep in benchmarks/graders.py."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.sandbox import needs_sandbox

SWEEP = Path(__file__).parents[2] / "benchmarks" / "graders.py"


@pytest.mark.parametrize(
    ("sets", "every", "expected"),
    [
        (["svamp", "gsm8k", "hotpotqa"], 25, [40] * 4 + [53] * 4 + [4] * 2),
        pytest.param(["mbpp", "humaneval"], 90, [5] * 3 + [2] * 3, marks=needs_sandbox),
    ],
)
def test_references_pass_and_wrong_answers_fail(shared_data, sets, every, expected):
    command = [sys.executable, SWEEP, shared_data, "--every", str(every), "--only", *sets]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [int(line.partition(": ")[2].split()[1]) for line in done.stdout.splitlines()] == expected
