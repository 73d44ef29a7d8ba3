"""A release of runs that hold several mistakes, or none that is decisive."""

from collections import Counter

import pytest

from misstep.analysis.verify import jobs_for, labels_of
from misstep.labelling.stages.base import StageOutput
from misstep.labelling.stages.labels import _without_unfaithful
from misstep.records import Action, Check, Mistake, Tally, Unsettled
from misstep.validators.release import validate
from support.cli import rows
from support.slips import slips_release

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


def test_a_failed_fork_control_withdraws_the_mistakes_of_an_unresolved_run():
    mistake = Mistake(0, Action("fine"), "resample", "trial", Tally(0, 5, 5, 5), 0.01)
    verdict = Unsettled("t", "r", "no_single_step", "", mistakes=(mistake,))
    records = StageOutput(
        unsettled=[verdict], checks=[Check("t", "fork", "failed", "It differs.", "Mend it.")]
    )
    assert _without_unfaithful(records).unsettled == [
        Unsettled("t", "r", "unfaithful_fork", "It differs. Mend it.")
    ]
