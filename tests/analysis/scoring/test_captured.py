from misstep.analysis.scoring.predictions import Prediction
from misstep.analysis.scoring.score import score
from misstep.analysis.scoring.text import score_text
from support.small_release import failure, small_release

LOSSES = [{"step": 0, "share": 0.7}, {"step": 1, "share": 0.3}]


def test_the_share_of_lost_chance_is_the_mean_over_the_labels_that_have_it(tmp_path):
    labels = [*(failure(name, losses=LOSSES) for name in "abcd"), failure("old")]
    steps = {"a": 0, "b": 1, "c": 9, "old": 0}
    predictions = {name: Prediction(step, None) for name, step in steps.items()}
    result = score(small_release(tmp_path, labels), predictions, "all")
    assert (result.lost_chance.value, result.lost_chance.best, result.lost_chance.labels) == (0.25, 0.7, 4)
    assert result.lost_chance.low < 0.25 < result.lost_chance.high
    assert "The predicted steps hold 25%" in score_text(result)


def test_it_is_not_scored_without_such_labels(tmp_path):
    assert score(small_release(tmp_path, [failure("old")]), {}, "all").lost_chance is None
