import asyncio
import json
import re
from functools import partial
from pathlib import Path

import pytest

from misstep.environments.opened import opened
from misstep.graders import Grade, Submission, make_grader
from misstep.recipe.environments import EnvironmentSpec
from misstep.recipe.tasks import GraderSpec
from misstep.records import Task, TaskView
from misstep.records.errors import InputError
from misstep.tools import ToolContext, make_tools
from misstep.worlds.environments import make_environment
from misstep.worlds.shop.tasks import generate

GRADER = make_grader(GraderSpec(name="support"))
TOOLS = {tool.name: tool for tool in make_tools(["support"])}
TASKS = [generate(0, index) for index in range(150)]


SHOP = make_environment(EnvironmentSpec(kind="shop"), Path())


def in_shop(task, work, tables=None):
    """Run `work(context)` on the task's shop, or on one with these tables."""

    async def run():
        async with opened(SHOP, TaskView.of(task), 10) as environment:
            if tables:
                await environment.do(lambda: environment.env.restore(tables), "restore")
            result = await work(ToolContext(task, environment=environment))
            return result, await environment.do(environment.env.snapshot, "snapshot")

    return asyncio.run(run())


async def serve(context, *, by_policy):
    """Handles a request from its words and the tools' replies alone. Returns the replies."""
    task, replies = context.task, []

    async def call(name, **arguments):
        replies.append(await TOOLS[name].run(context, arguments))
        return replies[-1]

    email, words = re.search(r"Customer: .*\((.*)\)\. (.*)", task.question).groups()
    orders = await call("find_customer", email=email)
    for request in words.split("One more thing."):
        item = re.search(r"with the (\w+)|the (\w+) (?:from order|I ordered)", request)
        item = item and (item[1] or item[2])
        order_id = (re.search(r"order (\d+)", request) or re.search(rf"(\d+) \([^)]*\b{item}\b", orders))[1]
        order = await call("get_order", order_id=order_id)
        if re.search("refund|money back", request):
            days = re.search(r"delivered (\d+) days", order)
            allowed = days and int(days[1]) <= 30 and not re.search(rf"{item} \$\d+ \(final sale", order)
            name, arguments = "refund_item", {"item": item}
        else:
            allowed = ": pending." in order
            address = re.search(r"\d+ \w+ \w+, \w+", request)
            name = "change_address" if address else "cancel_order"
            arguments = {"address": address[0].upper().replace(",", "")} if address else {}
        if not by_policy or (allowed and email in order):
            assert not (await call(name, order_id=order_id, **arguments)).startswith("Error")
    return replies


def grade(task, tables):
    return in_shop(
        task, lambda context: GRADER.grade(Submission(task, "Done.", context.environment)), tables
    )[0]


def calling(name, arguments):
    return lambda context: TOOLS[name].run(context, arguments)


def served(task, by_policy=True):
    return in_shop(task, partial(serve, by_policy=by_policy))


def test_keeping_to_the_written_policy_passes():
    assert {grade(task, served(task)[1]) for task in TASKS} == {Grade(True)}


def test_doing_everything_passes_only_where_nothing_must_be_refused():
    passed = [grade(task, served(task, by_policy=False)[1]).passed for task in TASKS]
    assert passed == ["Refuse" not in task.answer for task in TASKS]
    assert 0.4 < sum(passed) / len(TASKS) < 0.7


def test_doing_nothing_passes_only_where_everything_must_be_refused():
    passed = [grade(task, {}).passed for task in TASKS]
    assert passed == [all(part.startswith("Refuse") for part in task.answer.split(". ")) for task in TASKS]
    assert 0.15 < sum(passed) / len(TASKS) < 0.4


def test_every_rule_is_exercised():
    answers = " ".join(task.answer for task in TASKS)
    for reason in ("another customer", "is shipped", "is pending", "days ago", "final sale"):
        assert reason in answers


def test_a_change_that_nobody_asked_for_fails():
    task = TASKS[0]
    other = next(
        order for order in json.loads(task.context)["shop"]["orders"] if order["id"] not in task.answer
    )
    _, tables = in_shop(task, calling("cancel_order", {"order_id": f"#{other['id']}"}), served(task)[1])
    expected = f"The status of order {other['id']} is 'cancelled', not '{other['status']}'."
    assert grade(task, tables) == Grade(False, f"{expected} The right outcome: {task.answer}")


def test_tasks_and_tools_repeat_exactly():
    assert generate(0, 7) == TASKS[7] != generate(1, 7)
    assert len({task.question for task in TASKS}) == len(TASKS)
    assert served(TASKS[7], by_policy=False) == served(TASKS[7], by_policy=False)
    assert all(tool.uses_env for tool in TOOLS.values())
    assert list(json.loads(TASKS[7].context)) == ["shop"]


def test_mistakes_are_answered_and_change_nothing():
    task = TASKS[0]
    shop = json.loads(task.context)["shop"]
    order_id = int(shop["orders"][0]["id"])
    for name, arguments, reply in [
        ("cancel_order", {"order_id": "1' OR '1'='1"}, "Error: there is no order"),
        ("find_customer", {"email": "nobody@example.com"}, "Error: no customer"),
        ("refund_item", {"order_id": order_id, "item": "moon"}, f"Error: order {order_id} has no 'moon'"),
        ("change_address", {"order_id": order_id}, "Error: address: Field required"),
    ]:
        said, tables = in_shop(task, calling(name, arguments))
        assert said.startswith(reply) and tables == shop


def test_check_refuses_other_tasks():
    with pytest.raises(InputError, match=r"task 't1'.*support_requests"):
        GRADER.check([*TASKS, Task("t1", "q", "a")])
