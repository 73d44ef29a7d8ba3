"""Reads the tapes and actions of format 1, in which each step holds its whole request as JSON."""

from collections.abc import Mapping
from typing import Any

import orjson

from misstep.models.protocols.chat import read_request
from misstep.records import Entry, Request
from misstep.records.tape import MessagePool, Row, Tape, action_of, unpack_tape

_ENTRY_FIELDS = ("agent", "kind", "model", "seed", "began", "ended", "edited", "encoding")


def whole_action(row: Mapping[str, Any]) -> Row:
    """An action of format 1 has only `text` and `calls`."""
    return {"reasoning": "", "provider": None, "finish": None, **row}


def tape_of(row: Mapping[str, Any]) -> Tape:
    """A stored tape of any format."""
    if "messages" in row:
        return unpack_tape(row)
    pool, tape = MessagePool(), []
    for entry in row["tape"]:
        request = None
        if entry["request"]:
            request = pool.shared(_request_of(entry))
        action = action_of(whole_action(entry["action"]))
        pool.add(action)
        tape.append(Entry(action=action, request=request, **{name: entry[name] for name in _ENTRY_FIELDS}))
    return tuple(tape)


def _request_of(entry: Row) -> Request:
    body = orjson.loads(entry["request"])
    if entry["model"]:
        return read_request(body)
    return Request.for_tool(body["arguments"])
