"""A LangGraph graph: planner, solver, calculator, reviewer.

Replies are one line long and steered by worked examples, so that a model of 1 to 2 billion parameters
can play.
"""

from typing import TypedDict

import langsmith
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from pydantic import SecretStr

import misstep
from misstep.tools.calculator import calculate

langsmith.configure(enabled=False)

PLANNER = [
    ("system", "Say in one short sentence how to work out the answer. Do not work it out."),
    ("user", "Rosa had 31 stamps. She gave 9 to a friend and then found 4 more. How many has she now?"),
    ("assistant", "Subtract 9 from 31, then add 4."),
    ("user", "A van carries 6 crates of 12 melons. 15 melons are sold. How many melons are left?"),
    ("assistant", "Multiply 6 by 12, then subtract 15."),
]
SOLVER = [
    ("system", "Turn the plan into one calculation. Do not work it out."),
    ("user", "Plan: Divide 40 by 5, then add 3."),
    ("assistant", "40 / 5 + 3"),
    ("user", "Plan: Add 7 and 4, then multiply by 2."),
    ("assistant", "(7 + 4) * 2"),
    ("user", "Plan: Subtract 8 from 50, then subtract 6."),
    ("assistant", "50 - 8 - 6"),
]
REVIEWER = [
    ("system", "Read the calculator's result and give the final answer."),
    ("user", "There are 18 ducks on a pond and 5 fly away. How many stay?\nCalculator: 13"),
    ("assistant", "Answer: 13"),
]


class State(TypedDict, total=False):
    question: str
    plan: str
    expression: str
    result: str
    answer: str


@tool
@misstep.tool
def calculator(expression: str) -> str:
    """Work out an arithmetic expression."""
    try:
        return calculate(expression)
    except ValueError as error:
        return f"Error: {error}"


def run(task: misstep.TaskView, base_url: str) -> str:
    model = ChatOpenAI(
        model="worker", base_url=base_url, api_key=SecretStr("unused"), max_completion_tokens=60, stop=["\n"]
    )

    def ask(agent: str, prompt: list[tuple[str, str]], text: str) -> str:
        return model.invoke([*prompt, ("user", text)], extra_headers={"X-Misstep-Agent": agent}).text

    def planner(state: State) -> State:
        return {"plan": ask("planner", PLANNER, state["question"])}

    def solver(state: State) -> State:
        return {"expression": ask("solver", SOLVER, f"Plan: {state['plan']}")}

    def tools(state: State) -> State:
        return {"result": calculator.invoke({"expression": state["expression"]})}

    def reviewer(state: State) -> State:
        return {"answer": ask("reviewer", REVIEWER, f"{state['question']}\nCalculator: {state['result']}")}

    graph = StateGraph(State).add_sequence([planner, solver, tools, reviewer]).add_edge(START, "planner")
    return str(graph.compile().invoke({"question": task.question})["answer"])
