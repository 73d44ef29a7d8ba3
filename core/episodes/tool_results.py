"""Journals the results of an unfinished episode's tools, so that a stopped build does not run them again."""

from collections import Counter

import orjson

from misstep.episodes.recorder import Turn
from misstep.models.caller import Caller
from misstep.records import Action, Encoding, Entry
from misstep.records.ids import digest


class ToolResults:
    """Only for tools that leave the episode's state alone. `episode` is that episode's key."""

    def __init__(self, caller: Caller, episode: str) -> None:
        self._caller, self._episode = caller, episode
        self._asked: Counter[tuple[str, str]] = Counter()

    def serve(self, turn: Turn, name: str, arguments: str) -> str | None:
        """Gives the turn its journalled result, or else returns the key under which to keep it."""
        self._asked[name, arguments] += 1
        key = digest(self._episode, name, arguments, self._asked[name, arguments])
        journalled = self._caller.journalled.get(key)
        if not journalled:
            return key
        text, encoding = orjson.loads(journalled)
        turn.taped = Entry(turn.agent, "tool_result", Action(text), turn.request, encoding=encoding)
        return None

    def keep(self, key: str, text: str, encoding: Encoding) -> None:
        row = (self._caller.scope.name, self._episode, key, orjson.dumps([text, encoding]))
        self._caller.models.outbox.batch.tool_results.append(row)
