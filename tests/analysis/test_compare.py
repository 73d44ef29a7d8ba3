import json

import pytest

from misstep.analysis.compare import compare
from misstep.pipelines.cli.compare import compare as command
from misstep.records.errors import InputError
from misstep.release.release import Release
from support.small_release import REPLAYED, failure, small_release
from support.stored import FIXTURES
from support.weaknesses import FIX, weak_release

MARKUP = "<script>alert(1)</script>"


def test_a_fix_shows_in_the_success_rate_and_in_its_pattern(weak, tmp_path, capsys):
    fixed = weak_release(tmp_path, 29, planner=FIX)
    command(weak.path, fixed.path, tmp_path / "page.html", as_json=True)
    found = json.loads(capsys.readouterr().out)
    rates, first = found["success"], found["patterns"][0]
    assert (rates["tasks"], found["old"]["tasks"], found["old"]["shared_rollouts"]) == (29, 30, 87)
    assert 0 < rates["low"] < 0.23 * 0.94 < rates["high"]
    assert "subtract" in first["name"] and first["change"] in ("went", "shrank") and first["p_value"] < 0.05
    assert "subtract" in (tmp_path / "page.html").read_text()


def test_identical_rollouts_each_count(tmp_path):
    def release(name, successes):
        passed = [failure("s", rollouts=successes)]
        return small_release(tmp_path / name, [failure("f", rollouts=1)], successes=passed)

    rates = compare(release("old", 1), release("new", 9)).success
    assert (rates.old, rates.new, rates.low, rates.high) == (0.5, 0.9, -1, 1)


def test_a_release_is_not_ahead_because_its_failures_became_errors(tmp_path):
    def release(name, failed, errors):
        passed = [failure(f"s{n}", question=f"q{n}", task_id=f"t{n}", rollouts=3) for n in range(20)]
        rows = [each | {"id": f"f{n}", "rollouts": 1} for n, each in enumerate(passed)]
        made = small_release(tmp_path / name, rows[:failed], successes=passed)
        made.manifest.domains[passed[0]["domain"]] = {"rollouts": 80, "errors": errors}
        return made

    rates = compare(release("old", failed=20, errors=0), release("new", failed=0, errors=20)).success
    assert (rates.old, rates.new) == (0.75, 0.75)
    assert rates.low < 0 < 0.25 < rates.high


def test_labels_that_changed_are_listed_and_stay_text(tmp_path, capsys):
    same, moved, dropped = failure("same"), failure(MARKUP, **REPLAYED), failure("dropped")
    old = small_release(tmp_path / "old", [same, moved, dropped], name=MARKUP)
    unresolved = [dropped | {"why": "rejected"}]
    new = small_release(tmp_path / "new", [same, failure(MARKUP, decisive_step=1)], unresolved=unresolved)
    command(old.path, new.path, tmp_path / "page.html")
    text = capsys.readouterr().out
    assert "2 labels changed, of 3 failed runs in both" in text
    assert "dropped: step 0, planner (source) to unresolved (rejected)" in text
    assert "<script" not in (tmp_path / "page.html").read_text()


def test_releases_with_no_task_in_common_are_refused(tmp_path):
    old, new = (small_release(tmp_path / name, [failure("a", question=name)]) for name in ("one", "two"))
    with pytest.raises(InputError, match="no task in common"):
        compare(old, new)


def test_a_release_of_format_1_is_compared_with_one_of_format_2(weak):
    found = compare(Release.open(FIXTURES / "format_1" / "release"), weak)
    assert found.success.tasks > 0 and "format 1" in found.notes[0]
