"""Write, test and review, until the last agent approves or the rounds end. The last draft answers."""

import re

import orjson

from misstep.agents.table import Table

_APPROVAL = re.compile(r"^\W*APPROVED?\b", re.I | re.M)


async def review(table: Table) -> str:
    writer, *testers, reviewer = table.team.agents
    draft = ""
    for round_ in range(1, table.team.rounds + 1):
        draft = await table.conclude(writer)
        if round_ == table.team.rounds > 1:
            break  # No review could change the last draft.
        if test := table.team.test:
            arguments = orjson.dumps({test.parameters["required"][0]: draft}).decode()
            table.transcript.append(f"{test.name}: {await table.episode.use(test.name, test, arguments)}")
        for tester in testers:
            await table.speak(tester)
        if _APPROVAL.search((await table.speak(reviewer)).text):
            break
    return draft
