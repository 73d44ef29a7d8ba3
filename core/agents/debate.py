"""Agents answer in rounds, each seeing the earlier rounds. The commonest last answer wins."""

import re
from collections import Counter

from misstep.agents.table import Table


async def debate(table: Table) -> str:
    replies: list[str] = []
    for _ in range(table.team.rounds):
        earlier = list(table.transcript)
        replies = [(await table.speak(agent, earlier)).text for agent in table.team.agents]
        if len({_position(reply) for reply in replies}) == 1:
            break
    votes = Counter(map(_position, replies))
    return max(replies, key=lambda reply: votes[_position(reply)])


def _position(reply: str) -> str:
    """What follows the last "Answer:", or else the last line."""
    ending = re.split(r"answer\s*(?::|is\b)", reply, flags=re.I)[-1].strip().splitlines() or [""]
    return ending[-1].strip(" .*$").casefold()
