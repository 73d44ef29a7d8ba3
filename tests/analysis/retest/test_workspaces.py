"""A retest in a workspace begins from the files and the shell as they stood."""

import json
import shutil

from misstep.analysis.patterns.patterns import patterns_of
from misstep.release.release import Release
from support.stored import FIXTURES, script
from support.weaknesses import retest
from support.workspaces import needs_bubblewrap

pytestmark = needs_bubblewrap


def test_a_prompt_is_tested_on_the_releases_own_snapshots(tmp_path):
    def careful(body):
        reply = script(body)
        if "Copy your own file." in body["messages"][0]["content"] and "/dev/null" in str(reply):
            return [("bash", {"command": "cp n /app/n"})]
        return reply

    stored = shutil.copytree(FIXTURES / "format_2", tmp_path / "stored")
    release = Release.open(stored / "release")
    data = json.loads((stored / "recipe.yaml").read_text())
    agent = release.manifest.recipe["domains"]["repo"]["team"]["agents"][0]
    data["domains"]["repo"]["team"] = {
        "bundled": "terminal",
        "agents": [agent | {"prompt": "Copy your own file."}],
    }
    (stored / "recipe.yaml").write_text(json.dumps(data))
    (pattern,) = {each.id for each in patterns_in(release) if each.domain == "repo" and not each.injected}
    result = retest(release, stored / "recipe.yaml", careful, native=True, pattern=pattern)
    assert (result.verdict, result.failures.counts.after) == ("better", 1)
    assert result.failures.counts.old_errors == result.failures.counts.new_errors == 0


def patterns_in(release):
    with release.reading() as connection:
        return patterns_of(release, connection)
