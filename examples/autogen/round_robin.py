"""An AutoGen AgentChat team: a planner, then a solver with a calculator."""

import os

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient

import misstep
from misstep.tools.calculator import calculate

os.environ["AUTOGEN_DISABLE_RUNTIME_TRACING"] = "true"

ABILITIES = ModelInfo(
    family="unknown", function_calling=True, json_output=False, structured_output=False, vision=False
)


def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (3 + 4) * 2."""
    return calculate(expression)


def client(base_url: str, agent: str) -> OpenAIChatCompletionClient:
    return OpenAIChatCompletionClient(
        model="worker", base_url=f"{base_url}/agents/{agent}", api_key="unused", model_info=ABILITIES
    )


async def run(task: misstep.TaskView, base_url: str) -> str:
    planning, solving = client(base_url, "planner"), client(base_url, "solver")
    planner = AssistantAgent(
        "planner", planning, system_message="Say in one short sentence how to work out the answer."
    )
    solver = AssistantAgent(
        "solver",
        solving,
        system_message="Follow the plan with one call of the calculator, then reply 'Answer: <number>'.",
        tools=[calculator],
        max_tool_iterations=3,
    )
    try:
        result = await RoundRobinGroupChat([planner, solver], max_turns=2).run(task=task.question)
    finally:
        await planning.close()
        await solving.close()
    return result.messages[-1].to_text()
