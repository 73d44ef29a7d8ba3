"""Real hosts, with stand-ins for their engines and for Ray's actor handles."""

import asyncio
from collections import defaultdict
from types import SimpleNamespace

import pytest

from misstep.execution import hosts
from misstep.execution.hosts import Host, Replicas
from misstep.execution.keeper import Keeper
from misstep.models.abilities import Abilities
from misstep.models.usage import Usage
from misstep.models.vllm import VllmEngine
from misstep.recipe.models import ModelSpec
from misstep.records import Action, Message, Request
from misstep.records.errors import MisstepError

SPEC = ModelSpec(engine="vllm", model="m", gpus=0.5)


class Engine(VllmEngine):
    """It answers with its name."""

    def __init__(self, name, events):
        self.name, self.events, self.ended, self.broken = name, events, asyncio.Event(), False

    async def start(self, wants_tools):
        self.events.append(f"{self.name} starts")
        await asyncio.sleep(0.01)
        if self.broken:
            raise MisstepError(f"{self.name} has no memory")
        self.ended.clear()
        self.events.append(f"{self.name} runs")
        return Abilities()

    async def complete(self, request, seed, usage):
        if self.dead:
            raise await self.death()
        return Action(self.name)

    async def death(self):
        await self.ended.wait()
        return MisstepError(f"{self.name} died")

    @property
    def dead(self):
        return self.ended.is_set()

    async def stop(self):
        pass


class Handle:
    """Without a GPU, Ray never places it."""

    def __init__(self, engine, gpu):
        async def place():
            return ("node", gpu) if gpu else await asyncio.Future()

        self.host = Host("m", SPEC, None, False)
        self.host._engine, self.host.place = engine, place

    def __getattr__(self, name):
        method = SimpleNamespace(remote=getattr(self.host, name), options=lambda **options: method)
        return method


def engine_on(gpus, spec=SPEC):
    events, said = [], []
    engines = [Engine(name, events) for name in "abc"[: len(gpus)]]
    handles = [*map(Handle, engines, gpus)]
    keeper = Keeper("m", spec, handles, defaultdict(asyncio.Lock), said.append)
    return SimpleNamespace(
        engines=engines, keeper=keeper, replicas=Replicas(handles), events=events, said=said
    )


async def answers(replicas):
    requests = [Request((Message.of("user", f"q{n}"),)) for n in range(12)]
    return [(await replicas.complete(request, 0, Usage())).text for request in requests]


def test_replicas_on_one_gpu_start_in_turn_and_the_others_together():
    model = engine_on(["0", "0", "1"])
    asyncio.run(model.keeper.start())
    order = model.events.index
    assert order("c starts") < order("a runs") < order("b starts")


def test_a_replica_that_fits_no_node_is_an_error():
    model = engine_on([None], ModelSpec(engine="vllm", model="m", gpus=8, start_timeout=0.01))
    with pytest.raises(MisstepError, match=r"no node with 8 free GPUs in 0.01 s \(start_timeout\)"):
        asyncio.run(model.keeper.start())
    assert model.said == ["models.m: waiting for a node with 8 free GPUs"]


def test_calls_keep_to_one_replica_and_outlive_it_until_none_can_be_restarted(monkeypatch):
    monkeypatch.setattr(hosts, "_ASK_EVERY", 0)
    model = engine_on(["0", "1"])
    a, b = model.engines

    async def run():
        await model.keeper.start()
        keeping = asyncio.create_task(model.keeper.keep_running())
        first = await answers(model.replicas)
        assert first == await answers(model.replicas) and set(first) == {"a", "b"}
        a.broken = True
        a.ended.set()
        assert set(await answers(model.replicas)) == {"b"}
        for _ in range(3):
            b.ended.set()
            assert set(await answers(model.replicas)) == {"b"}
        b.ended.set()
        await keeping

    with pytest.raises(MisstepError, match=r"after 3 restarts, and none is left.*b died"):
        asyncio.run(asyncio.wait_for(run(), 60))
    assert model.events.count("a starts") == model.events.count("b starts") == 4
    assert "A replica was given up after 3 restarts. The others carry on. a has no memory" in model.said
