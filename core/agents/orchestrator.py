"""The first agent hands out work as `worker: instruction`. Its first reply that names no worker answers."""

import re

from misstep.agents.table import Table
from misstep.errors import LimitReached


async def orchestrator(table: Table) -> str:
    leader, *workers = table.team.agents
    by_name = {worker.name.casefold(): worker for worker in workers}
    order = re.compile(
        rf"^[\W_]*({'|'.join(re.escape(w.name) for w in workers)})\**:\**\s*(.*)", re.I | re.M | re.S
    )
    rule = f"(To hand work to one of {', '.join(w.name for w in workers)}, reply `name: instruction`.)"
    for round_ in range(table.team.rounds + 1):
        last = round_ == table.team.rounds
        text = await table.conclude(
            leader, [*table.transcript, "(Give the final answer now.)" if last else rule]
        )
        handed = order.search(text)
        if not (handed and (worker := by_name.get(handed[1].casefold()))):
            return text
        if not last:
            await table.speak(worker, [f"{leader.name}: {handed[2]}"])
    raise LimitReached(f"{leader.name} was still handing out work after {table.team.rounds} rounds.")
