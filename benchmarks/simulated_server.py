"""A server that reports how busy it is. By default it has 128 slots, and a log-normal latency of 0.5 s.

It plays a judge, and a chain of agents that pass on a right or a wrong answer. A reply depends on the
request's seed. The nth request always has the same latency, so every client gets the same work.
"""

import asyncio
import math
import random
import resource
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from aiohttp import web

SLOTS, SIGMA, SLIP = 128, 0.8, 0.3

Script = Callable[[dict[str, Any], random.Random], str | dict[str, Any]]
"""Gives a request's reply: its text, or the fields of its message."""


def reply_to(body: dict[str, Any], rng: random.Random) -> str:
    if "response_format" in body:
        return '{"reason": "The first step looks wrong.", "step": 0, "mode": "wrong_value"}'
    question, *steps = body["messages"][-1]["content"].split("\n")
    hard = f"hard at {len(steps)}." in question
    bad = (bool(steps) and "Answer: 42" not in steps[-1]) or (hard and rng.random() < SLIP)
    return f"I read note {rng.randrange(1000)} and carry the work on as planned. Answer: {7 if bad else 42}"


class Server:
    def __init__(self, mean: float, script: Script, size: int) -> None:
        self.mean, self.script, self.size, self.slots = mean, script, size, asyncio.Semaphore(size)
        self.in_use = 0
        self.reset()

    def reset(self) -> None:
        self.latencies = random.Random(0)
        self.calls, self.busy, self.first, self.last = 0, 0.0, math.inf, 0.0

    async def chat(self, request: web.Request) -> web.Response:
        body = orjson.loads(await request.read())
        if not body["messages"]:
            return web.json_response({"error": {"message": "no messages"}}, status=400)
        self.first = min(self.first, time.time())
        if self.mean:
            async with self.slots:
                latency = self.latencies.lognormvariate(math.log(self.mean) - SIGMA**2 / 2, SIGMA)
                self.busy += latency
                self.in_use += 1
                await asyncio.sleep(latency)
                self.in_use -= 1
        self.calls, self.last = self.calls + 1, time.time()
        said = self.script(body, random.Random(body.get("seed")))
        message = {"role": "assistant"} | ({"content": said} if isinstance(said, str) else said)
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        reply = {"id": "r", "object": "chat.completion", "model": "sim", "choices": [choice], "usage": usage}
        return web.Response(body=orjson.dumps(reply), content_type="application/json")

    async def facts(self, request: web.Request) -> web.Response:
        """Counting starts afresh after each reading."""
        span = max(self.last - self.first, 1e-9)
        facts = {"calls": self.calls, "first": self.first, "span": span, "busy": self.busy / span / self.size}
        self.reset()
        return web.Response(body=orjson.dumps(facts))

    async def load(self, request: web.Request) -> web.Response:
        return web.json_response({"in_use": self.in_use, "calls": self.calls, "cpu": time.process_time()})

    async def models(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "sim"}]})


@contextmanager
def simulated_server(mean: float = 0.5, program: str = __file__, slots: int = SLOTS) -> Iterator[str]:
    """Runs it in a process of its own, and yields its URL. `program` is a file that calls `serve`."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        command = [sys.executable, program, str(listener.fileno()), str(mean), str(slots)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            finally:
                process.kill()


def facts_of(url: str, kind: str = "facts") -> dict[str, Any]:
    with urllib.request.urlopen(f"{url}/{kind}") as response:
        return dict(orjson.loads(response.read()))


def serve(script: Script) -> None:
    open_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 2**20)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    server = Server(float(sys.argv[2]), script, int(sys.argv[3]))
    app = web.Application(client_max_size=2**26)
    app.router.add_get("/v1/load", server.load)
    app.router.add_post("/v1/chat/completions", server.chat)
    app.router.add_get("/v1/models", server.models)
    app.router.add_get("/v1/facts", server.facts)
    web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), backlog=2048, print=None, access_log=None)


if __name__ == "__main__":
    serve(reply_to)
