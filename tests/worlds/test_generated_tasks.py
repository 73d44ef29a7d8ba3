import pickle
import re
from pathlib import Path

import pytest

from misstep.recipe.tasks import TaskSource
from misstep.tasks.source import load_tasks
from misstep.worlds.word_problems.tasks import generate
from misstep.worlds.word_problems.templates import TEMPLATES


def word_problems(seed=0, **keys):
    return load_tasks(TaskSource(generator="word_problems", **keys), Path(), seed)


def test_with_no_limit_the_tasks_are_lazy_and_endless():
    loaded = word_problems(offset=5)
    assert (loaded.endless, loaded.origin, len(loaded.tasks)) == (True, "word_problems", 10**15)
    batch = loaded.tasks[10**12 :][:2]
    assert list(pickle.loads(pickle.dumps(batch))) == [generate(0, 10**12 + 5), generate(0, 10**12 + 6)]


def test_offset_and_limit_choose_from_one_series():
    loaded = word_problems(offset=2, limit=2)
    assert not loaded.endless
    assert [task.id for task in loaded.tasks] == ["word-2", "word-3"]
    assert list(loaded.tasks) == list(word_problems().tasks[2:4]) != list(word_problems(seed=1).tasks[2:4])


def test_a_seed_keeps_its_tasks():
    task = generate(0, 1)
    assert task.question.startswith("Ivan made 102 waffles for a party. The guests ate 41 waffles")
    assert task.answer == "29"


def test_questions_are_short_distinct_and_never_hold_their_answer():
    tasks = list(word_problems(limit=3000).tasks)
    assert len({task.question for task in tasks}) == 3000
    for task in tasks:
        numbers = re.findall(r"\d+", task.question)
        assert 20 <= len(task.question.split()) <= 40
        assert len(numbers) in (3, 4)
        assert task.answer.isdigit()
        assert task.answer not in numbers


# Worked from each story's words, with its numbers in order: 120, 10, 5 and 2.
WORKED = [
    125,
    105,
    135,
    1205,
    1195,
    70,
    26,
    22,
    6000,
    1195,
    650,
    1210,
    115,
    170,
    70,
    240,
    60,
    107,
    1205,
    1197,
]


@pytest.mark.parametrize(("template", "answer"), list(zip(TEMPLATES, WORKED, strict=True)))
def test_each_story_has_the_right_sum(template, answer):
    assert template.solve(*(120, 10, 5, 2)[: len(template.ranges)]) == answer


def test_support_requests_are_registered():
    loaded = load_tasks(TaskSource(generator="support_requests", limit=3), Path(), 0)
    assert len({task.id for task in loaded.tasks}) == 3
