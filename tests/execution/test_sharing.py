import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.execution.isolation import Turns
from misstep.execution.sharing import Load, Share, deal, fair_shares
from misstep.models.caller import Budget
from support import sums
from support.cli import manifest, misstep, write_recipe
from support.server import ScriptedServer


@pytest.mark.parametrize(
    ("wanted", "shares"),
    [([0, 0], [5, 5]), ([99, 0], [10, 0]), ([99, 2], [8, 2]), ([99, 99], [5, 5]), ([6, 0], [8, 2])],
)
def test_a_worker_gets_the_slots_that_others_do_not_want(wanted, shares):
    assert fair_shares(10, wanted) == shares


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(["want", "hear", "end", "report"]), st.integers(0, 20))
    )
)
def test_the_limit_holds_however_late_allowances_arrive(events):
    limits = {"m": 10}
    shares = [Share.empty(limits) for _ in range(3)]
    workers = [{"size": s.slots["m"], "calls": 0, "wanted": 0, "heard": 0, "mail": []} for s in shares]

    def happen(index, event, amount):
        own = workers[index]
        if event == "want":
            own["wanted"] = amount
        elif event == "end":
            own["calls"] = max(own["calls"] - amount, 0)
        elif event == "hear" and own["mail"]:
            allowance = own["mail"].pop(0)
            own["size"], own["heard"] = allowance.slots["m"], allowance.number
        elif event == "report":
            held = max(own["size"], own["calls"])
            shares[index].note(Load(own["heard"], {"m": held}, {"m": own["wanted"]}))
            for share, worker, slots in zip(shares, workers, deal(limits, shares), strict=True):
                worker["mail"] += filter(None, [share.allowance(slots, has_budget=False)])
        own["calls"] = max(own["calls"], min(own["size"], own["wanted"]))
        assert sum(worker["calls"] for worker in workers) <= 10

    for event in events:
        happen(*event)
    for _ in range(len(events) + 4):
        for index in range(3):
            for event in ("hear", "end", "report"):
                happen(index, event, 20)
    assert sum(w["calls"] for w in workers) == min(10, sum(w["wanted"] for w in workers))


def test_a_worker_is_told_once_what_another_run_has_spent():
    share = Share.empty(["m"])
    share.note_spending(Budget(tokens=100), Budget(tokens=70))
    assert share.allowance({"m": 0}, has_budget=True).spent_elsewhere == (30, 0)
    assert share.allowance({"m": 0}, has_budget=True) is None


def test_suspected_jobs_run_apart_from_all_others_and_the_smallest_group_first():
    turns, running, seen = Turns(), [], []

    async def job(group):
        async with turns.of(group):
            running.append(group)
            await asyncio.sleep(0.001)
            seen.append((group, {*running}, turns.company))
            running.remove(group)

    async def run():
        await asyncio.gather(*map(job, [(), (0,), (), (0, 1), (0,)]))

    asyncio.run(run())
    assert seen == [((0, 1), {(0, 1)}, 1), *[((0,), {(0,)}, 2)] * 2, *[((), {()}, 2)] * 2]


@pytest.mark.slow
def test_one_busy_worker_of_two_gets_every_slot_and_the_whole_budget(tmp_path):
    keys = {"ray": {"workers": 2}, "judges": {"models": []}, "inject": {"per_success": 0}}
    domain = {"team": "math", "rollouts": 150}
    with ScriptedServer(sums.script, latency=0.1) as server:
        recipe = write_recipe(tmp_path, server.url, 1, {"concurrency": 16}, domain, **keys)
        recipe.write_text(json.dumps(json.loads(recipe.read_text()) | {"budget": {"tokens": 6000}}))
        misstep("build", recipe, "--out", tmp_path / "out")
    spent = manifest(tmp_path / "out" / "latest")["cost"]["total"]
    tokens = spent["prompt_tokens"] + spent["completion_tokens"]
    assert server.most_in_flight == 16
    assert 6000 <= tokens <= 6000 + 17 * tokens / spent["calls"]
