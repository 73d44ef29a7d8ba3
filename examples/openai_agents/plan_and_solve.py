"""Two agents of the OpenAI Agents SDK: a planner, then a solver with a calculator."""

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

import misstep
from misstep.tools.calculator import calculate

# The SDK uploads every run to OpenAI unless it is told not to.
set_tracing_disabled(True)


@function_tool
@misstep.tool
def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (3 + 4) * 2."""
    return calculate(expression)


async def run(task: misstep.TaskView, base_url: str) -> str:
    async with AsyncOpenAI(base_url=base_url, api_key="unused") as client:
        # The SDK's default is the Responses API, which the gateway does not serve.
        model = OpenAIChatCompletionsModel("worker", client)
        planner = Agent(
            "planner",
            instructions="Say in one short sentence how to work out the answer.",
            model=model,
            model_settings=ModelSettings(extra_headers={"X-Misstep-Agent": "planner"}),
        )
        solver = Agent(
            "solver",
            instructions="Follow the plan with one call of the calculator, then reply 'Answer: <number>'.",
            tools=[calculator],
            model=model,
            model_settings=ModelSettings(extra_headers={"X-Misstep-Agent": "solver"}),
        )
        plan = await Runner.run(planner, task.question)
        answer = await Runner.run(solver, f"{task.question}\nPlan: {plan.final_output}", max_turns=4)
    return str(answer.final_output)
