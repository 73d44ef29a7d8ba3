"""On a server that samples honestly, no control fails on a bundled team."""

import json
import random

import pytest

from support.cli import manifest, write_recipe
from support.releases import release_of
from support.server import ScriptedServer

SUM = {"id": "sum", "question": "What is three and four?", "answer": "7"}
FILES = {
    "code": SUM | {"answer": "def f():\n    return 7", "tests": "assert f() == 7"},
    "search": SUM | {"paragraphs": [{"title": "Sums", "text": "Three and four are 7."}]},
}
DOMAINS = {
    "math": {"tasks": {"generator": "word_problems", "limit": 2}},
    "counting": {"tasks": {"generator": "running_totals", "limit": 2}},
    "support": {"tasks": {"generator": "support_requests", "limit": 2}},
    "support_conversation": {"tasks": {"generator": "support_requests", "limit": 2}},
    "code": {"tasks": {"path": "own.jsonl", "tests": "tests"}, "grader": "tests"},
    "search": {"tasks": {"path": "own.jsonl", "context": ["paragraphs"]}, "grader": "f1"},
    "debate": {"tasks": {"path": "own.jsonl"}},
    "orchestrator": {"tasks": {"path": "own.jsonl"}},
    "solo": {"tasks": {"path": "own.jsonl"}},
}


def guessing(body):
    """Calls a tool now and then, and otherwise says 7 or 8 in other words each time."""
    draw = random.Random(body["seed"])
    if body.get("tools") and draw.random() < 0.4:
        tool = draw.choice(body["tools"])["function"]
        return [(tool["name"], dict.fromkeys(tool["parameters"].get("required", []), "7"))]
    number = draw.choice([7, 8])
    words = f"I have looked at this {draw.randrange(10**6)} times, and I am now fairly sure of it."
    return f"{words}\n```python\ndef f():\n    return {number}\n```\nAnswer: {number}"


@pytest.mark.slow
@pytest.mark.parametrize("team", DOMAINS)
def test_no_control_fails(tmp_path, team):
    (tmp_path / "own.jsonl").write_text(json.dumps(FILES.get(team, SUM)))
    with ScriptedServer(guessing, tools=True) as server:
        recipe = write_recipe(
            tmp_path,
            server.url,
            domain=DOMAINS[team] | {"team": team, "rollouts": 4},
            judges={"models": []},
            replay={"explainer": False, "max_runs": 8, "max_search": 16},
        )
        release = release_of(recipe, tmp_path / "out", script=None)
    findings = manifest(release.path)["controls"]["findings"]
    assert [finding["failures"] for finding in findings.values()] == [[]] * 4
    assert findings["independence"]["passed"] > 0
