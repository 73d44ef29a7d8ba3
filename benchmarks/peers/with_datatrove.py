# /// script
# dependencies = ["datatrove==0.10.*", "aiofiles", "aiosqlite", "httpx", "orjson", "xxhash"]
# ///
"""Episodes of four dependent calls, with checkpoints on. Arguments: URL, episodes, slots."""

import sys
from collections.abc import Callable
from typing import Any

from datatrove.data import Document
from datatrove.executor.local import LocalPipelineExecutor
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
from datatrove.pipeline.writers import JsonlWriter


async def episode(document: Document, generate: Callable[[dict[str, Any]], Any]) -> str:
    text = document.text
    for _ in range(4):
        text += "\n" + (await generate({"messages": [{"role": "user", "content": text}]})).text
    return text


def main(url: str, episodes: int, slots: int) -> None:
    config = InferenceConfig(
        "endpoint",
        "sim",
        endpoint_url=url.removesuffix("/v1"),
        max_concurrent_generations=slots,
        max_concurrent_documents=episodes,
    )
    writer = JsonlWriter("out", output_filename="${rank}_${chunk_index}.jsonl")
    runner = InferenceRunner(episode, config, writer, checkpoints_local_dir="checkpoints")
    documents = [Document(f"Task {number}", str(number)) for number in range(episodes)]
    LocalPipelineExecutor([documents, runner], logging_dir="logs").run()


main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
