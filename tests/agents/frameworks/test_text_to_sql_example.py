"""Builds examples/text_to_sql, and checks its verdicts and labels with plain sqlite3."""

import asyncio
import json
import random
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest
from ruamel.yaml import YAML

from support.cli import misstep, rows
from support.examples import FOLDER
from support.server import MODEL, ScriptedServer

EXAMPLE = FOLDER / "text_to_sql"
TASKS = {task["id"]: task for task in map(json.loads, (EXAMPLE / "tasks.jsonl").read_text().splitlines())}
REFERENCES = {task["question"]: task["answer"].split("; ") for task in TASKS.values()}
# The tasks that are built, and the mistake that the scripted agent sometimes makes in each.
BUILT = {
    "add-item": "wrong value",
    "take-return": "wrong value",
    "raise-prices": "missing WHERE",
    "remove-item": "missing WHERE",
    "receive-stock": "run twice",
    "move-credit": "run twice",
}
DOMAINS = ("own_agent", "team")
ROLLOUTS = 3
AT_ONCE = 32
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
CHECK = "SELECT sum(stock), (SELECT sum(credit_cents) FROM customers) FROM products"


def state_after(statements):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((EXAMPLE / "bike_shop.sql").read_text())
        for sql in statements:
            with suppress(sqlite3.Error):
                database.executescript(sql)
        tables = [name for (name,) in database.execute(TABLES).fetchall()]
        return {name: Counter(database.execute(f"SELECT * FROM {name}")) for name in tables}


def is_right(question, statements):
    return state_after(statements) == state_after(REFERENCES[question])


def sql_steps(run):
    """The SQL of a released run, by the index of its step."""
    return {
        step["index"]: json.loads(call["arguments"])["sql"]
        for step in run["steps"]
        for call in json.loads(step["tool_calls"] or "[]")
    }


def first_mistake(run):
    """The first step that leaves the faultless plan, and how it does."""
    _look, *steps = sql_steps(run).items()
    previous = None
    for (index, sql), right in zip(steps, [*REFERENCES[run["question"]], CHECK], strict=False):
        if sql == previous:
            return index, "run twice"
        if sql != right:
            return index, "missing WHERE" if right.startswith(f"{sql} WHERE") else "wrong value"
        previous = sql
    return None, None


def clerk(body):
    """Looks, writes a statement at a time, checks and says "Done.". It errs at most once, by the seed."""
    [name] = [name for name in BUILT if TASKS[name]["question"] in body["messages"][1]["content"]]
    reference = REFERENCES[TASKS[name]["question"]]
    rng = random.Random(body["seed"])
    # The look varies, since a rollout that repeats another is not released.
    plan = [f"{TABLES} LIMIT {rng.randrange(10, 10_000)}", *reference, CHECK]
    sent = [
        json.loads(call["function"]["arguments"])["sql"]
        for message in body["messages"]
        for call in message.get("tool_calls") or ()
    ]
    done = sum(sql != previous for previous, sql in zip([None, *sent], sent, strict=False))
    if done >= len(plan):
        return "Done."
    sql = plan[done]
    if sent[1:] == plan[1:done] and rng.random() < 0.3 / len(reference):
        if BUILT[name] == "wrong value" and sql in reference:
            sql = re.sub(r"\b\d+\b", lambda number: str(int(number[0]) + 1), sql, count=1)
        elif BUILT[name] == "missing WHERE" and sql in reference:
            sql = sql.partition(" WHERE ")[0]
        elif BUILT[name] == "run twice" and sent and sent[-1] in reference:
            sql = sent[-1]
    return [("query", {"sql": sql})]


def waiting_for_others(script):
    """Holds the first replies until AT_ONCE requests are in flight, however busy the machine is."""
    enough = asyncio.Event()
    arrived = []

    async def reply(body):
        arrived.append(body)
        if len(arrived) >= AT_ONCE:
            enough.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(enough.wait(), 60)
        enough.set()
        await asyncio.sleep(random.uniform(0.01, 0.2))
        return script(body)

    return reply


def copy_of_example(folder, url):
    """The example as it is, but for its server and its size."""
    shutil.copytree(EXAMPLE, folder)
    (folder / "tasks.jsonl").write_text("".join(json.dumps(TASKS[name]) + "\n" for name in BUILT))
    recipe = YAML(typ="safe").load(folder / "recipe.yaml")
    recipe["models"]["worker"] |= {"url": url, "model": MODEL}
    recipe["inject"]["max_per_task"] = 1
    recipe["ray"] = {"workers": 2}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


@pytest.mark.parametrize("name", TASKS)
def test_every_statement_of_a_reference_is_needed(name):
    question = TASKS[name]["question"]
    statements = REFERENCES[question]
    for left_out in statements:
        assert not is_right(question, [sql for sql in statements if sql != left_out])


@pytest.mark.slow
def test_verdicts_and_labels_follow_the_database(tmp_path):
    pytest.importorskip("openai")
    release = tmp_path / "out" / "latest"
    with ScriptedServer(waiting_for_others(clerk), tools=True) as server:
        recipe = copy_of_example(tmp_path / "example", server.url)
        misstep("build", recipe, "--out", release.parent)
        assert server.most_in_flight >= AT_ONCE
        verified = misstep("verify", release, "--recipe", recipe, "--runs", 10, "--seed", 1, "--json")

    successes, failures, unresolved = (
        rows(release, name) for name in ("successes", "failures", "unresolved")
    )
    natural = [run for run in failures if run["origin"] == "natural"]
    rollouts = successes + [run for run in failures + unresolved if run["origin"] == "natural"]
    assert len(rollouts) == len(DOMAINS) * len(BUILT) * ROLLOUTS
    assert {run["final_answer"] for run in rollouts} == {"Done."}
    assert [run for run in successes if not is_right(run["question"], sql_steps(run).values())] == []
    assert [run for run in failures + unresolved if is_right(run["question"], sql_steps(run).values())] == []

    assert len(unresolved) <= 1  # Unlucky probes can miss a step.
    assert {(run["domain"], run["origin"]) for run in failures} == {
        (domain, origin) for domain in DOMAINS for origin in ("natural", "injected")
    }
    assert [run["decisive_step"] for run in natural] == [first_mistake(run)[0] for run in natural]
    assert {first_mistake(run)[1] for run in natural} == set(BUILT.values())
    # This agent never undoes a write, so a success here would have come from the wrong database.
    assert [run["faulty_successes"] for run in natural] == [0] * len(natural)

    report = json.loads(verified.stdout)
    assert (report["labels"], report["held"], report["errors"]) == (len(failures), len(failures), 0)
