import asyncio
import os
import signal

import psutil
import pytest

from misstep.models.protocols.chat import make_request
from misstep.models.usage import Usage
from misstep.models.vllm import VllmEngine, arguments_of, gpus_needed, vllm_program
from misstep.recipe.models import ModelSpec
from misstep.records import Message
from misstep.records.errors import InputError, MisstepError
from support import fake_vllm
from support.server import MODEL

CACHED = "--enable-prompt-tokens-details"
REQUEST = make_request([Message.of("user", "calculator: 4")])


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_vllm.install(tmp_path)["PATH"])
    return lambda *args: VllmEngine("big", ModelSpec(engine="vllm", model=MODEL, args=args))


def test_it_serves_on_loopback_and_is_stopped(engine, tmp_path):
    async def run(vllm):
        await vllm.start(False)
        reply = await vllm.complete(REQUEST, 1, Usage())
        await vllm.stop()
        return reply.text

    assert asyncio.run(run(engine("--enable-prefix-caching", "--host", "0.0.0.0"))) == "Answer: 4"
    [start] = fake_vllm.starts(tmp_path)
    assert start["arguments"][:3] == ["serve", MODEL, "--enable-prefix-caching"]
    assert CACHED in start["arguments"]
    assert start["arguments"][-4:-2] == ["--host", "127.0.0.1"]
    assert start["stats"] == "1"
    assert not psutil.pid_exists(start["pid"])


def test_its_log_is_shown_if_it_cannot_start(engine):
    with pytest.raises(MisstepError, match=r"(?s)before it was ready.*No available memory"):
        asyncio.run(engine("--crash").start(False))


def test_its_death_ends_the_calls_in_flight(engine, tmp_path):
    async def run(vllm):
        await vllm.start(False)
        os.kill(fake_vllm.starts(tmp_path)[0]["pid"], signal.SIGKILL)
        try:
            await vllm.complete(REQUEST, 1, Usage())
        finally:
            await vllm.stop()

    with pytest.raises(MisstepError, match="vLLM died"):
        asyncio.run(run(engine()))


def test_gpus_follow_the_parallel_sizes():
    assert gpus_needed(ModelSpec(engine="vllm", args=["--tensor-parallel-size", 4, "-pp=2"])) == 8
    assert gpus_needed(ModelSpec(engine="vllm", gpus=0)) == gpus_needed(ModelSpec()) == 0


def test_a_missing_vllm_says_what_to_install(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *args, **kwargs: None)
    with pytest.raises(InputError, match="`vllm` extra"):
        vllm_program("big")


def test_gpus_are_counted_from_a_config_and_a_shared_gpu_shares_its_memory(tmp_path):
    (config := tmp_path / "serve.yaml").write_text("tensor_parallel_size: 4\npipeline-parallel-size: 2\n")
    assert gpus_needed(ModelSpec(engine="vllm", args=["--config", str(config), "-tp", 2, "-pcp", 3])) == 12
    assert arguments_of(ModelSpec(engine="vllm", gpus=0.5)) == [CACHED, "--gpu-memory-utilization=0.45"]
    own = ["--gpu_memory_utilization", "0.3", "--no-enable-prompt-tokens-details"]
    assert arguments_of(ModelSpec(engine="vllm", gpus=0.5, args=own)) == own
