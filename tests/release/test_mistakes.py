"""A release of runs that hold several mistakes, or none that is decisive."""

import json
from collections import Counter

import pytest

from misstep.analysis.patterns.patterns import patterns_of
from misstep.analysis.verify import jobs_for, labels_of
from misstep.labelling.stages.base import StageOutput
from misstep.labelling.stages.labels import _without_unfaithful
from misstep.pipelines.cli.verify import verify
from misstep.records import Action, Check, Mistake, Tally, Unsettled
from misstep.release.export import export_failures
from misstep.validators.release import validate
from support import slips
from support.browser import browser_page, texts, visiting
from support.cli import rows, write_recipe
from support.releases import NO_SERVER
from support.server import ScriptedServer
from support.slips import slips_release
from support.weaknesses import retest

CLAIM = (
    "The replays show that this step lost at least 0.15 of the run's chance of success for good, "
    "and that no earlier step lost 0.35 for good."
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return slips_release(tmp_path_factory.mktemp("slips"))


@pytest.fixture(scope="module")
def mistakes(release):
    found = rows(release, "mistakes")
    assert max(Counter(row["run_id"] for row in found).values()) > 1
    assert {row["run_id"] for row in found} & {row["id"] for row in rows(release, "unresolved")}
    return found


def places(found, run="run_id", step="step"):
    return sorted((row[run], row[step]) for row in found)


def test_every_proven_mistake_has_a_row_and_its_trial(release, mistakes):
    assert validate(release).lines == []
    runs = {row["id"]: row for config in ("failures", "unresolved") for row in rows(release, config)}
    for row in mistakes:
        faulty = runs[row["run_id"]]["steps"][row["step"]]["content"]
        assert (faulty, row["fixed_content"][:6]) in {
            ("slip", "fine"),
            ("stuck", "onward"),
            ("Answer: 0", "Answer"),
        }
    decisive = [row for row in mistakes if row["decisive"]]
    assert all(row["loss"]["before"]["value"] > row["loss"]["after"]["value"] + 0.15 for row in decisive)
    assert places(decisive) == places(rows(release, "failures"), "id", "decisive_step")
    confirming = {row["trial"] for row in rows(release, "replays") if row["purpose"] == "confirm"}
    assert confirming == {row["trial"] for row in mistakes}
    assert places(rows(release, "dpo")) == places(mistakes)


def test_the_card_makes_the_claim_and_counts_the_mistakes(release, mistakes):
    card = (release.path / "README.md").read_text()
    assert CLAIM in card and f"all {len(mistakes)} mistakes" in card and "did not have to meet" not in card


def test_a_labels_chance_counts_the_probes_that_are_stored_under_another_run(release):
    sharing = [row for row in rows(release, "failures") if row["shared_probes"]]
    probes = Counter(
        (row["run_id"], row["step"]) for row in rows(release, "replays") if row["arm"] == "resampled"
    )
    assert sharing
    for row in sharing:
        measured = {point["step"]: point["runs"] for point in row["chance"]}
        assert all(
            measured[at["step"]] >= probes[at["run_id"], at["step"]] > 0 for at in row["shared_probes"]
        )


def test_verify_takes_the_decisive_mistakes_or_all_each_with_its_own_fix(release, mistakes):
    assert len(labels_of(release, None, 0)) == sum(row["decisive"] for row in mistakes)
    claims = [job.inputs for job in jobs_for(release, labels_of(release, None, 0, every=True), 2, 0)]
    found = sorted((claim.run.id, claim.step, claim.fixed.content) for claim in claims)
    assert found == sorted((row["run_id"], row["step"], row["fixed_content"]) for row in mistakes)


def test_verify_runs_both_arms_of_every_mistake(release, mistakes, capsys):
    with ScriptedServer(slips.script) as server:
        verify(release.path, mistakes=True, url=server.url, runs=4, seed=0, min_share=0, as_json=True)
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert places(findings, "id") == places(mistakes)
    mended = [each["tally"] for each in findings if each["step"] == 1]
    assert sum(each["faulty_successes"] for each in mended) == 0 < min(t["fixed_successes"] for t in mended)


def test_every_mistake_is_in_one_pattern(release, mistakes):
    patterns = patterns_of(release, release.connect())
    for step, agent in enumerate(("first", "second")):
        runs = [run for pattern in patterns if pattern.agent == agent for run in pattern.run_ids]
        assert sorted(runs) == sorted(row["run_id"] for row in mistakes if row["step"] == step) != []


def test_every_mistake_is_exported_as_a_restart_with_its_own_fix(release, mistakes, tmp_path):
    assert export_failures(release, "restarts", tmp_path) == len(mistakes)
    lines = [json.loads(line) for line in (tmp_path / "restarts.jsonl").read_text().splitlines()]
    found = {(line["run_id"], line["step"], line["fixed"]["content"], line["decisive"]) for line in lines}
    assert found == {(row["run_id"], row["step"], row["fixed_content"], row["decisive"]) for row in mistakes}
    assert len({line["id"] for line in lines}) == len(lines)


def test_a_retest_restarts_every_mistake_at_its_own_step(release, mistakes, tmp_path):
    recipe = write_recipe(tmp_path, NO_SERVER, slips.TASKS, **slips.SETTINGS)
    result = retest(release, recipe, script=slips.script, max_pairs=16)
    calls = {pair.situation: pair.calls for pair in result.pairs}
    for row in mistakes:
        name = row["run_id"] if row["decisive"] else f"{row['run_id']}@{row['step']}"
        assert calls[name] == 2 * (3 - row["step"])


def test_the_report_shows_each_mistake_with_its_own_trial(release, mistakes, tmp_path):
    run = Counter(row["run_id"] for row in mistakes if not row["decisive"]).most_common(1)[0][0]
    own = [row for row in mistakes if row["run_id"] == run]
    labelled = next(row for row in mistakes if row["decisive"])
    with browser_page() as page, visiting(page, tmp_path / "report.html") as visit:
        visit(release, f"#run={run}")
        assert sorted(texts(page, ".fixed pre")) == sorted(row["fixed_content"] for row in own)
        assert page.locator(".fixed i.success").count() == sum(row["fixed_successes"] for row in own)
        assert page.locator(".step.mistake").count() == sum(not row["decisive"] for row in own)
        visit(release, f"#run={labelled['run_id']}")
        assert f"{labelled['loss']['share']:.0%} of all that the run lost" in texts(page, ".loss")[0]


def test_a_failed_fork_control_withdraws_the_mistakes_of_an_unresolved_run():
    mistake = Mistake(0, Action("fine"), "resample", "trial", Tally(0, 5, 5, 5), 0.01)
    verdict = Unsettled("t", "r", "no_single_step", "", mistakes=(mistake,))
    records = StageOutput(
        unsettled=[verdict], checks=[Check("t", "fork", "failed", "It differs.", "Mend it.")]
    )
    assert _without_unfaithful(records).unsettled == [
        Unsettled("t", "r", "unfaithful_fork", "It differs. Mend it.")
    ]
