import random

from misstep.analysis.scoring.balanced import balanced_guessers
from misstep.release.guessers import baselines_of
from misstep.release.shares import Share


def test_labels_of_different_tasks_have_the_exact_interval():
    assert Share.of_labels([str(n) for n in range(40)], [n < 13 for n in range(40)]) == Share.of(13, 40)


def test_the_interval_holds_the_truth_where_a_tasks_labels_go_together():
    rng, tasks = random.Random(0), [str(n // 6) for n in range(180)]
    held = held_if_independent = 0
    for _ in range(200):
        easy = {task: rng.random() < 0.5 for task in tasks}
        hits = [rng.random() < (0.9 if easy[task] else 0.1) for task in tasks]
        ours, plain = Share.of_labels(tasks, hits), Share.of(sum(hits), len(hits))
        held += ours.low <= 0.5 <= ours.high
        held_if_independent += plain.low <= 0.5 <= plain.high
    assert held >= 185
    assert held_if_independent < 160


def test_the_guessers_intervals_allow_for_tasks_too():
    def row(task):
        steps = [{"agent": "a"}, {"agent": "b"}]
        return {
            "question": str(task),
            "steps": steps,
            "decisive_step": task % 2,
            "decisive_agent": "ab"[task % 2],
        }

    guessed = [(row(task), {"first step": 0}) for task in range(10) for _ in range(6)]
    share, of_tasks = baselines_of(guessed).steps["first step"], Share.of(5, 10)
    assert (share.hits, share.total, share.low, share.high) == (30, 60, of_tasks.low, of_tasks.high)
    assert balanced_guessers(guessed)["first step"].low == of_tasks.low
