"""The tool that runs SQL on the episode's database."""

from misstep.environments.sqlite import Database
from misstep.tools.functions import tool_of


def query(sql: str, env: Database) -> str:
    """Run SQL on the SQLite database, and return the rows or the number of rows changed."""
    return env.query(sql)


QUERY = tool_of(query, needs="sqlite")
