"""Reads an episode's requests. Each repeats its history, and a message that was read before is looked up."""

from typing import Any

import orjson

from misstep.models.protocols.base import Json, Protocol, Read, trimmed
from misstep.records import Message, Request

# What is kept may take this many bytes, and this many times the longest request. Then it is all dropped.
_ROOM, _ROOM_IN_REQUESTS = 2**20, 4


class RequestReader:
    def __init__(self) -> None:
        self._known: dict[tuple[Read, bytes], Message] = {}
        self._kept = self._size = self._longest = 0

    def read(self, protocol: Protocol, body: Json) -> Request:
        self._size = 0
        request = protocol.read_request(body, self._message)
        self._longest = max(self._longest, self._size)
        if self._kept > _ROOM + _ROOM_IN_REQUESTS * self._longest:
            self._known, self._kept = {}, 0
        return request

    def _message(self, read: Read, wire: Any) -> Message:
        text = orjson.dumps(wire)
        self._size += len(text)
        message = self._known.get((read, text))
        if message is None:
            message = self._known[read, trimmed(text)] = read(wire)
            self._kept += len(text)
        return message
