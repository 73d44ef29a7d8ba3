"""The judges' weights, scores and admission, on tables of the labels stage."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from misstep.recipe.load import recipe_from
from misstep.records.rows import LABEL_TABLES
from misstep.release.panel import WeightedPanel
from misstep.release.sql import database, read_parquet

OPEN = {"status": "unresolved", "evidence": None, "decisive_step": None, "why": "no_chance"}


def run(*votes, **columns):
    """Unless it is OPEN, replay confirmed its step 0."""
    label = {"status": "labelled", "evidence": "replay", "decisive_step": 0}
    return {"votes": votes, "domain": "d", "origin": "natural", "steered_by": []} | label | columns


@pytest.fixture
def judged(tmp_path):
    def judged(runs, models=("a", "b", "c"), **judges):
        """The panel's scores, and the consensus on each open run."""
        runs = [{"id": f"{n:03}", "question": f"Task {n}"} | each for n, each in enumerate(runs)]
        votes = [
            {"run_id": each["id"], "judge": seat, "model": "m", "protocol": "whole", "step": step}
            for each in runs
            for seat, step in enumerate(each["votes"])
        ]
        recipe = {
            "name": "t",
            "models": {"a": {}, "b": {}, "c": {}},
            "domains": {"d": {"tasks": {"generator": "word_problems"}}},
            "judges": {"models": models} | judges,
        }
        with database() as connection:
            for name, rows in {"runs": runs, "votes": votes}.items():
                pq.write_table(pa.Table.from_pylist(rows, LABEL_TABLES[name]), tmp_path / name)
                read_parquet(connection, [tmp_path / name]).create_view(name)
            panel = WeightedPanel(connection, recipe_from(recipe))
            return panel.score(), [row["step"] for row in panel.labels(tmp_path / "runs", tmp_path / "votes")]

    return judged


def test_a_split_vote_lowers_coverage_and_not_precision(judged):
    panel, _ = judged([run(0, 0, 1), run(0, 1, 2), run(1, None, None), run(2, 2, 0)], models=["a"] * 3)
    shares = (
        panel.coverage,
        panel.precision,
        panel.consensus,
        panel.judges[1].coverage,
        panel.judges[1].precision,
    )
    assert [(share.hits, share.total) for share in shares] == [(2, 4), (1, 2), (1, 4), (3, 4), (1, 3)]


def test_a_judge_with_a_good_record_outweighs_two_with_bad_ones(judged):
    runs = [run(0, 1, 1)] * 30 + [run(3, 2, 2, **OPEN)]
    panel, agreed = judged(runs)
    assert (agreed, panel.precision.hits, panel.domains["d"].admitted) == ([3], 30, True)
    assert panel.judges[0].weight > 0.5
    assert judged(runs, quorum=2)[1] == []
    assert judged(runs, weights="equal")[1] == [2]
    assert judged(runs, models=["a"] * 3)[1] == [2]


def test_no_record_or_a_short_one_leaves_the_majority(judged):
    assert judged([run(3, 2, 2, **OPEN), run(1, 2, 3, **OPEN)])[1] == [2]
    assert judged([run(0, 1, 1), run(3, 2, 2, **OPEN)])[1] == [2]


def test_a_task_never_weighs_its_own_judges(judged):
    runs = [run(0, 1, 1, question="Same  task")] * 29 + [run(0, 1, 1, question="same task")]
    panel, agreed = judged([*runs, run(3, 2, 2, question="same task", **OPEN), run(3, 2, 2, **OPEN)])
    assert (agreed, panel.precision.hits, panel.domains["d"].admitted) == ([2, 3], 0, False)


def test_a_search_that_the_judges_steered_is_not_scored(judged):
    steered = [run(0, 1, 1, steered_by=["siblings", "judges"])] * 30
    panel, agreed = judged([*steered, run(1, 0, 0, steered_by=["siblings"]), run(3, 2, 2, **OPEN)])
    assert (panel.steered, panel.judges[0].accuracy.total, panel.judges[0].accuracy.hits) == (30, 1, 0)
    assert (agreed, panel.domains["d"].precision.total) == ([2], 1)


def test_injections_give_weight_but_neither_admission_nor_consensus_labels(judged):
    others = [run(3, 3, 3, origin="injected", **OPEN), run(3, 3, 3, **OPEN | {"why": "lost_by_user"})]
    panel, agreed = judged([run(0, 1, 1, origin="injected")] * 30 + [run(3, 2, 2, **OPEN), *others])
    assert (agreed, panel.domains["d"].admitted) == ([3], False)
