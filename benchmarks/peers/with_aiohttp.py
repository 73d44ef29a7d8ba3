# /// script
# dependencies = ["aiohttp"]
# ///
"""Episodes of four dependent calls, with no journal and no output. Arguments: URL, episodes, slots."""

import asyncio
import sys

import aiohttp


async def episode(session: aiohttp.ClientSession, url: str, number: int) -> None:
    text = f"Task {number}"
    for _ in range(4):
        body = {"model": "sim", "messages": [{"role": "user", "content": text}]}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            text += "\n" + (await response.json())["choices"][0]["message"]["content"]


async def main(url: str, episodes: int, slots: int) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=slots)) as session:
        await asyncio.gather(*(episode(session, url, number) for number in range(episodes)))


asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
