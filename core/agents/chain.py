"""Each agent has one go, and sees the task and all earlier steps. The last one answers."""

from misstep.agents.table import Table


async def chain(table: Table) -> str:
    *earlier, last = table.team.agents
    for agent in earlier:
        await table.speak(agent)
    return await table.conclude(last)
