"""A smolagents agent with a calculator."""

import os

from smolagents import LogLevel, OpenAIModel, ToolCallingAgent, tool

import misstep
from misstep.tools.calculator import calculate

# smolagents exports no traces unless it is instrumented, and this agent loads nothing from the Hub.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def calculator(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers and signs, such as (3 + 4) * 2.
    """
    return calculate(expression)


# smolagents warns of a second decorator in the source, so both are applied here.
CALCULATOR = tool(misstep.tool(calculator))


def run(task: misstep.TaskView, base_url: str) -> str:
    agent = ToolCallingAgent(
        tools=[CALCULATOR],
        model=OpenAIModel("worker", api_base=f"{base_url}/agents/solver", api_key="unused"),
        instructions="Use the calculator once, then give its result as the final answer.",
        max_steps=4,
        verbosity_level=LogLevel.OFF,
    )
    return str(agent.run(task.question))
