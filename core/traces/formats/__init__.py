"""A file per trace format. To add one, write its file and list it here."""

from collections.abc import Sequence
from typing import Any, Protocol

from misstep.traces.formats import (
    api_log,
    atif,
    claude_code,
    codex,
    harbor,
    inspect_log,
    langfuse,
    langsmith,
    mini_swe_agent,
    openai_chat,
    openhands,
    openinference,
    otel_genai,
    swe_agent,
    tau2,
    who_and_when,
)
from misstep.traces.items import is_item
from misstep.traces.messages import is_message
from misstep.traces.records import BadRecord, Trace


class Format(Protocol):
    NAME: str

    def matches(self, record: Any) -> bool: ...

    def read(self, record: Any) -> Trace:
        """Raises BadRecord."""


class Log(Protocol):
    """A format whose runs are spread over many values of a file."""

    NAME: str

    def parts_in(self, value: Any, last: str | None) -> Sequence[tuple[str, Any]] | None:
        """Each with the name of its run. None for a value of another format.

        `last` names the run of the value before, if that was of this format.
        """

    def record_of(self, run: str, parts: list[Any]) -> Any: ...


LOGS: tuple[Log, ...] = (claude_code, codex, openhands, langsmith, langfuse, openai_chat)
# The first that matches reads the record, so the loosest comes last.
FORMATS: tuple[Format, ...] = (
    atif,
    claude_code,
    codex,
    openhands,
    langsmith,
    langfuse,
    swe_agent,
    who_and_when,
    inspect_log,
    openinference,
    otel_genai,
    tau2,
    mini_swe_agent,
    api_log,
    openai_chat,
)


def begins_a_run(first: Any) -> bool:
    """Whether a list that starts so is one run, and not many."""
    return is_message(first) or is_item(first) or openhands.is_event(first)


def read_record(record: Any) -> Trace:
    if harbor.matches(record):
        return harbor.graded(record, read_record(harbor.whole_run(record)))
    for reader in FORMATS:
        if reader.matches(record):
            return reader.read(record)
    if isinstance(record, dict) and record.keys() == {"trace_id", "spans"}:
        raise BadRecord("its spans follow neither OpenInference nor OpenTelemetry's GenAI conventions")
    fields = f": it has {', '.join(list(record)[:8])}" if isinstance(record, dict) and record else ""
    raise BadRecord(
        f"it is in no format that Misstep reads{fields}. Name its messages' field with --messages"
    )
