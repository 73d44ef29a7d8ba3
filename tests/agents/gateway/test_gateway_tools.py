"""The user's tools, live and taped."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import pytest
from pydantic import BaseModel

import misstep
from misstep.agents.gateway.pending import Pending
from misstep.models.protocols.chat import read_message
from misstep.records import ToolCall
from misstep.records.errors import InputError
from support.cases import cases_of
from support.runner import all_stages
from support.systems import ask, echo, last, replay, rollout, runner_of, steps_of, tool_loop


def look_then_answer(body, slips=False):
    if body["messages"][-1]["role"] != "tool":
        return [("stock", {"item": "plums"})]
    return f"Answer: {35 if '35' in last(body) and not slips else 0}"


def changing_stock(tools, **keys):
    """The model's first answer, at step 2, is wrong, and so is every fourth."""
    visits, answers = [], count()

    def script(body):
        return look_then_answer(body, slips=len(body["messages"]) > 1 and next(answers) % 4 == 0)

    @misstep.tool
    def stock(item):
        visits.append(item)
        return f"visit {'i' * len(visits)}: 35"

    def system(task, url):
        return tool_loop(url, task.question, {"stock": stock})

    return runner_of(system, script, tools=tools, **keys), visits


def wrong_answer(site):
    return "Answer: 36" if site.step.kind == "message" else None


def test_a_changing_live_tool_diverges_and_gives_no_label():
    runner, _ = changing_stock("live", faults=[misstep.fault()(wrong_answer)])
    done = asyncio.run(all_stages(runner))
    assert {(each.result, each.error) for each in done["injections"].attempts} == {("error", "divergence")}
    assert {case.unresolved for case in cases_of(done)} == {"diverged"}
    assert "step 2 (solver) differs from the tape: messages[2] (tool).content" in cases_of(done)[0].detail
    assert done["replays"].replays == []


def test_a_changing_taped_tool_is_labelled():
    runner, _ = changing_stock("taped", parallel=1, faults=[misstep.fault()(wrong_answer)])
    done = asyncio.run(all_stages(runner))
    labels = [case for case in cases_of(done) if case.confirmed]
    assert {(case.origin, case.step) for case in labels} == {("injected", 2), ("natural", 2)}
    assert done["replays"].errors == []


def test_a_taped_tool_runs_again_only_after_the_fork():
    runner, visits = changing_stock("taped")
    run = rollout(runner)
    assert [step.agent for step in run.steps] == ["solver", "tool:stock", "solver"]
    assert (replay(runner, run, 2).run.steps, len(visits)) == (run.steps, 1)
    assert (replay(runner, run, 0).run.steps[1].content, len(visits)) == ("visit ii: 35", 2)


@pytest.mark.parametrize(("tools", "labels"), [("taped", {("empty_result", 1)}), ("live", set())])
def test_an_environment_fault_needs_a_taped_tool(tools, labels):
    runner, _ = changing_stock(tools, parallel=1, faults=["empty_result"], recipe={"replay": {"repairs": []}})
    cases = cases_of(asyncio.run(all_stages(runner)))
    assert {(case.fault, case.step) for case in cases if case.confirmed} == labels


def test_a_tool_offered_under_another_name_is_one_step():
    @misstep.tool
    def _look_up(item, shelf=1):
        return "35"

    runner = runner_of(
        lambda task, url: tool_loop(url, "Go", {"stock": _look_up}), look_then_answer, tools="taped"
    )
    assert [step.agent for step in rollout(runner).steps] == ["solver", "tool:_look_up", "solver"]


def test_calls_that_share_an_id_get_their_own_results():
    def history(name, arguments, result):
        call = {"id": "call_0", "function": {"name": name, "arguments": arguments}}
        answer = {"role": "tool", "tool_call_id": "call_0", "content": [{"type": "text", "text": result}]}
        return [read_message({"role": "assistant", "tool_calls": [call]}), read_message(answer)]

    pending = Pending()
    pending.add([ToolCall("call_0", "stock", '{"item":"figs"}'), ToolCall("call_0", "price", "{}")])
    old = history("stock", '{"item": "plums"}', "35")
    assert pending.answered_in(old) == []
    assert pending.answered_in(history("price", "{}", "2")) == [("price", "2")]
    assert pending.answered_in(old + history("stock", '{"item": "figs"}', "7")) == [("stock", "7")]
    assert pending.answered_in(old + history("stock", '{"item": "figs"}', "7")) == []


@dataclass
class Crate:
    plums: int


class Shelf(BaseModel):
    crates: list[Crate]


class OutOfStock(Exception):
    def __init__(self, item, shelf):
        super().__init__(f"no {item} on shelf {shelf}")


def showing(tool):
    """A system that shows the model all that it can see of the tool's result."""

    def system(task, url):
        try:
            result = tool()
        except (OutOfStock, LookupError, OSError) as error:
            result = error
        return ask(url, "reader", f"{result!r} {result}")

    return runner_of(system, last, tools="taped")


@pytest.mark.parametrize(
    ("annotation", "value", "content"),
    [
        (None, {"plums": [1, 2.5, None]}, '{"plums":[1,2.5,null]}'),
        (None, None, "null"),
        (int, 35, "35"),
        (str, "35", "35"),
        (tuple[int, int], (3, 11), "[3,11]"),
        (Shelf, Shelf(crates=[Crate(11)]), '{"crates":[{"plums":11}]}'),
        (Crate, Crate(11), '{"plums":11}'),
        (str, OutOfStock("figs", 2), "OutOfStock: no figs on shelf 2"),
        (str, KeyError("figs"), "KeyError: 'figs'"),
        (str, IndexError(), "IndexError: "),
    ],
)
def test_results_and_exceptions_come_back_as_they_were(annotation, value, content):
    runs = count()

    def stock():
        next(runs)
        if isinstance(value, Exception):
            raise value
        return value

    stock.__annotations__ = {"return": annotation} if annotation else {}
    runner = showing(misstep.tool(stock))
    run = rollout(runner)
    assert steps_of(run) == [("tool:stock", content), ("reader", f"{value!r} {value}")]
    assert (replay(runner, run, 1).run.steps, next(runs)) == (run.steps, 1)


def test_a_result_that_a_fault_broke_comes_back_as_text():
    runner = showing(misstep.tool(lambda: {"plums": 35}))
    assert replay(runner, rollout(runner), 0, '{"plu').run.answer == """'{"plu' {"plu"""
    runner = showing(misstep.tool(lambda: {}["plums"]))
    assert replay(runner, rollout(runner), 0, "KeyE").run.answer == "'KeyE' KeyE"


@pytest.mark.parametrize("value", [object(), iter([1, 2])])
def test_a_result_that_cannot_be_taped_stops_the_build(value):
    with pytest.raises(InputError, match="cannot be taped"):
        rollout(showing(misstep.tool(lambda: value)))


def test_a_tool_that_loses_its_connection_is_an_error_even_if_caught():
    def stock():
        raise ConnectionResetError("by peer")

    run = rollout(showing(misstep.tool(stock)))
    assert (run.outcome, run.error, run.feedback) == (
        "error",
        "tool",
        "stock raised ConnectionResetError: by peer",
    )


def test_async_nested_and_executor_tools():
    @misstep.tool
    def crates():
        return 3

    @misstep.tool
    async def plums(each):
        return crates() * each

    async def system(task, url):
        return await plums(11) + await asyncio.get_running_loop().run_in_executor(None, crates) - 1

    run = rollout(runner_of(system, echo, tools="taped"))
    assert (run.answer, steps_of(run)) == ("35", [("tool:plums", "33"), ("tool:crates", "3")])
    assert (crates(), asyncio.run(plums(2))) == (3, 6)


def test_other_arguments_are_a_divergence():
    items = iter(["plums", "figs"])
    stock = misstep.tool(lambda item: "35")
    runner = runner_of(lambda task, url: ask(url, "a", stock(next(items))), last, tools="taped")
    again = replay(runner, rollout(runner), 1).run
    assert again.error == "divergence"
    assert """was '{"item":"plums"}' and is now '{"item":"figs"}'""" in again.feedback


def test_a_bare_thread_needs_one_episode_at_a_time():
    stock = misstep.tool(lambda: "35")

    def system(task, url):
        with ThreadPoolExecutor() as pool:
            return pool.submit(stock).result()

    assert [step.content for step in rollout(runner_of(system, echo, tools="taped", parallel=1)).steps] == [
        "35"
    ]
    with pytest.raises(InputError, match="set `parallel: 1`"):
        rollout(runner_of(system, echo, tools="taped"))
