"""One episode of a user's system, as the gateway and the tool decorator see it."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from misstep.errors import InputError, LimitReached, MisstepError, RunError, suggest
from misstep.ids import digest
from misstep.models.replies import text_of
from misstep.records import Action, ToolCall
from misstep.tape.episode import Episode

Ending = RunError | LimitReached | MisstepError
# Set by the gateway, or of no effect on the reply. The seed is ours, or every replay would be the same.
_NOT_FORWARDED = frozenset({"model", "stream", "stream_options", "seed", "n", "user", "metadata", "store"})
_ROLE = re.compile(
    r"\byou are (?:an? |the )?([a-z][\w-]*(?: (?!who|that|and|in|of|for|with|on)[a-z][\w-]*)?)", re.I
)


class Session:
    def __init__(self, episode: Episode, taped_tools: bool) -> None:
        self.episode, self.taped_tools = episode, taped_tools
        self.loop = asyncio.get_running_loop()
        self.ending: Ending | None = None
        """Frameworks catch exceptions, so what really ended the run is kept here."""
        self._unanswered: list[ToolCall] = []
        self._busy = 0
        self._idle_since = time.monotonic()

    @property
    def idle_for(self) -> float:
        """Time spent waiting for a model is not the system's own."""
        return 0.0 if self._busy else time.monotonic() - self._idle_since

    def end(self, ending: Ending) -> None:
        self.ending = self.ending or ending

    @contextmanager
    def serving(self) -> Iterator[None]:
        if self.ending:
            raise self.ending
        self._busy += 1
        try:
            yield
        except (RunError, LimitReached, MisstepError) as ending:
            self.end(ending)
            raise
        finally:
            self._busy -= 1
            self._idle_since = time.monotonic()

    def model_named(self, name: object) -> str:
        models = self.episode.caller.models.by_name
        if isinstance(name, str) and name in models:
            return name
        if served := [key for key, model in models.items() if model.spec.model == name]:
            return served[0]
        raise InputError(
            f"Your system asked for the model {name!r}, which is not in the recipe. {suggest(str(name), models)}"
        )

    async def chat(self, body: dict[str, Any], agent: str | None) -> Action:
        model, messages = self.model_named(body.get("model")), body.get("messages")
        if not (
            isinstance(messages, list)
            and messages
            and all(isinstance(m, dict) and "role" in m for m in messages)
        ):
            raise RunError("system", "it sent a chat request without a list of messages")
        if body.get("n") not in (None, 1):
            raise InputError("Your system asked for n > 1 replies. A step is one reply: make n requests.")
        if agent is not None and (agent.startswith("tool:") or not agent.strip()):
            raise InputError(
                f"Your system named an agent {agent!r}. A name is not empty, nor starts with 'tool:'."
            )
        self._observe_results(messages)
        fields = {
            key: value for key, value in body.items() if key not in _NOT_FORWARDED and value is not None
        }
        action = await self.episode.reply(agent or self._name_by_prompt(messages), model, fields)
        self._unanswered += action.calls
        return action

    def answered(self, tool: str) -> None:
        """The decorator has taped this call, so its `tool` message is no further step."""
        if call := next((call for call in self._unanswered if call.name == tool), None):
            self._unanswered.remove(call)

    def _observe_results(self, messages: list[dict[str, Any]]) -> None:
        """Each request repeats the history, so a result counts only while its call awaits one."""
        results = {message.get("tool_call_id"): message for message in messages if message["role"] == "tool"}
        for call in [call for call in self._unanswered if call.id in results]:
            self._unanswered.remove(call)
            self.episode.observe(f"tool:{call.name}", "tool_result", text_of(results[call.id].get("content")))

    def _name_by_prompt(self, messages: list[dict[str, Any]]) -> str:
        """The same in every episode: the task's text, ids and timestamps do not count."""
        if messages[0]["role"] not in ("system", "developer"):
            return "assistant"
        prompt = text_of(messages[0].get("content")).replace(self.episode.task.question, "")
        role = _ROLE.search(prompt[:200])
        words = role[1] if role else " ".join(re.findall(r"[^\W\d]+", prompt[:200])[:2])
        return "-".join([*words.lower().split(), digest(self.episode.matcher.masked(prompt))[:4]])
