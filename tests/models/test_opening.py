import asyncio
import os

import pytest

from misstep.models.caller import Caller, Models
from misstep.models.opening import open_models
from misstep.models.protocols.chat import make_request
from misstep.recipe.models import ModelSpec
from misstep.records import Message
from misstep.records.errors import InputError
from support import fake_vllm
from support.server import MODEL, ScriptedServer


def greet(specs, folder):
    async def ask():
        async with open_models(specs, folder, print, lambda name: False) as models:
            caller = Caller(Models(models))
            request = make_request([Message.of("user", "Hi")])
            return [(await caller.ask(name, request, 0)).content for name in specs]

    return asyncio.run(ask())


def test_a_server_is_checked_and_called(tmp_path):
    with ScriptedServer(lambda body: "") as server:
        spec = ModelSpec(engine="endpoint", url=server.url, model=MODEL)
        assert greet({"m": spec}, tmp_path) == ["Hello."]
        with pytest.raises(InputError, match="does not serve 'other'"):
            greet({"m": spec.model_copy(update={"model": "other"})}, tmp_path)


def test_models_share_an_engine_which_stops_on_exit(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_vllm.install(tmp_path)["PATH"])
    specs = {name: ModelSpec(engine="vllm", model=MODEL, gpus=0) for name in ("a", "b")}
    assert greet(specs, tmp_path) == ["Hello.", "Hello."]
    (started,) = fake_vllm.starts(tmp_path)
    with pytest.raises(ProcessLookupError):
        os.kill(started["pid"], 0)


def test_each_engine_gets_its_own_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_vllm.install(tmp_path)["PATH"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    specs = {
        name: ModelSpec(engine="vllm", model=MODEL, gpus=gpus, args=(name,))
        for name, gpus in {"a": 0.5, "b": 0.5, "c": 2}.items()
    }
    greet(specs, tmp_path)
    assert sorted(each["gpus"] for each in fake_vllm.starts(tmp_path)) == ["4", "4", "5,6"]
