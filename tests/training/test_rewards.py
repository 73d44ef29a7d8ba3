import math
import pickle
import subprocess
import sys

import pytest

from misstep.rewards import Answer, TracerReward, read_answer, tracer_reward, write_answer


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("<answer>solver | 3</answer>", 1),
        (" <reason>Off by one.</reason>\n<answer> solver|3 </answer>\n", 1),
        ("<think>Hm. <answer>a | 1</answer>?</think>\n<answer>solver | 3</answer>", 1),
        ("<answer>planner | 3</answer>", 0.5),
        ("<answer>solver | 4</answer>", 0.5 + 0.5 * math.exp(-0.5)),
        ("<answer>solve | 1</answer>", 0.5 * math.exp(-2)),
        ("<answer>solver | 999999999</answer>", 0.5),
        ("solver | 3", 0),
        ("", 0),
        ("<answer>solver | 3", 0),
        ("<answer>solver | -3</answer>", 0),
        ("<answer> | 3</answer>", 0),
        (f"<answer>solver | {'9' * 5000}</answer>", 0),
        ("<answer>solver | 3</answer> or so", 0),
        ("<answer>solver | 2</answer><answer>solver | 3</answer>", 0),
        ("<reason>unclosed <answer>solver | 3</answer>", 0),
    ],
    ids=lambda value: str(value)[:40],
)
def test_reward(reply, reward):
    replies = [reply, [{"role": "assistant", "content": reply}]]
    given = tracer_reward(
        completions=replies, decisive_agent=["solver"] * 2, decisive_step=[3, 3], prompts=[]
    )
    assert given == pytest.approx([reward, reward])


def test_weights_survive_pickling():
    reward = pickle.loads(pickle.dumps(TracerReward(agent_weight=0.2, step_weight=0.8, sigma=2)))
    assert reward.of("<answer>a | 5</answer>", "a", 3) == pytest.approx(0.2 + 0.8 * math.exp(-0.5))


@pytest.mark.parametrize("settings", [(0, 0, 1), (-1, 2, 1), (1, 1, 0), (math.nan, 1, 1)])
def test_senseless_weights_are_refused(settings):
    with pytest.raises(ValueError):
        TracerReward(*settings)


@pytest.mark.parametrize(
    "answer",
    [
        Answer("a | b", 0),
        Answer("Orchestrator (thought)", 12, "It wrote\n<answer>7</answer> after </think>."),
    ],
)
def test_an_answer_is_read_as_it_was_written(answer):
    assert read_answer(write_answer(answer)) == answer


def test_the_reward_imports_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import misstep.rewards; "
        "print({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{'misstep'}"
