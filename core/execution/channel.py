"""Calls between a process and its own child, in both directions, over one socket pair."""

import asyncio
import pickle
import socket
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Self

from misstep.records.errors import MisstepError

Handlers = Mapping[str, Callable[..., Awaitable[Any]]]
_SIZE_BYTES = 8
_ANSWER = ""


class Channel:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handlers: Handlers
    ) -> None:
        self._reader, self._writer, self._handlers = reader, writer, handlers
        self._numbers = count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.listening = asyncio.create_task(self._listen())

    @classmethod
    async def over(cls, end: socket.socket, handlers: Handlers) -> Self:
        """`handlers` are what the other side may call."""
        reader, writer = await asyncio.open_connection(sock=end)
        return cls(reader, writer, handlers)

    async def call(self, name: str, *arguments: Any) -> Any:
        """Raises EOFError if the other side has ended."""
        number = next(self._numbers)
        answer = self._awaited[number] = asyncio.get_running_loop().create_future()
        self._send(name, number, arguments)
        await asyncio.wait([answer, self.listening], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise EOFError from self.listening.exception()
        if isinstance(answer.result(), Exception):
            raise answer.result()
        return answer.result()

    def _send(self, name: str, number: int, value: Any) -> None:
        data = pickle.dumps((name, number, value))
        if not self._writer.is_closing():
            self._writer.write(len(data).to_bytes(_SIZE_BYTES) + data)

    async def _listen(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                size = int.from_bytes(await self._reader.readexactly(_SIZE_BYTES))
                name, number, value = pickle.loads(await self._reader.readexactly(size))
                if name == _ANSWER:
                    self._awaited.pop(number).set_result(value)
                else:
                    answering = asyncio.create_task(self._answer(name, number, value))
                    self._answering.add(answering)
                    answering.add_done_callback(self._answering.discard)

    async def _answer(self, name: str, number: int, arguments: tuple[Any, ...]) -> None:
        try:
            self._send(_ANSWER, number, await self._handlers[name](*arguments))
        except MisstepError as error:
            self._send(_ANSWER, number, error)
        except Exception:
            self._send(_ANSWER, number, RuntimeError(traceback.format_exc()))

    def close(self) -> None:
        self._writer.close()
