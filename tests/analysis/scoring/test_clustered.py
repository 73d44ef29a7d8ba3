import random

from misstep.analysis.scoring.clustered import share_of
from misstep.release.manifest import Share


def test_labels_of_different_tasks_have_the_exact_interval():
    assert share_of([str(n) for n in range(40)], [n < 13 for n in range(40)]) == Share.of(13, 40)


def test_the_interval_holds_the_truth_where_a_tasks_labels_go_together():
    rng, tasks = random.Random(0), [str(n // 6) for n in range(180)]
    held = held_if_independent = 0
    for _ in range(200):
        easy = {task: rng.random() < 0.5 for task in tasks}
        hits = [rng.random() < (0.9 if easy[task] else 0.1) for task in tasks]
        ours, plain = share_of(tasks, hits), Share.of(sum(hits), len(hits))
        held += ours.low <= 0.5 <= ours.high
        held_if_independent += plain.low <= 0.5 <= plain.high
    assert held >= 185
    assert held_if_independent < 160
