"""The `vllm` engine: starts `vllm serve` on loopback, watches it, and always stops it."""

import asyncio
import math
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import aiohttp
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from misstep.models.abilities import Abilities
from misstep.models.client import Client
from misstep.models.endpoint import Endpoint
from misstep.models.preflight import check_server
from misstep.models.telemetry import turn_off_telemetry
from misstep.models.usage import Usage
from misstep.processes.supervisor import Guarded, supervise_in_thread
from misstep.recipe.models import ModelSpec
from misstep.records import Action, Request
from misstep.records.errors import InputError, MisstepError, RunError
from misstep.records.scrub import Scrubber, known_secrets

_LOG_LINES, _LOG_BYTES = 40, 2**18
_SECONDS_TO_END = 15
_SIZES = {"tensor": "-tp", "pipeline": "-pp", "data": "-dp", "prefill-context": "-pcp"}
_MEMORY = "gpu-memory-utilization"
_USUAL_MEMORY = 0.9
_CACHED = "enable-prompt-tokens-details"


def gpus_needed(spec: ModelSpec) -> float:
    """For one replica."""
    if spec.engine != "vllm" or spec.gpus is not None:
        return spec.gpus or 0
    given = _settings(spec)
    return math.prod(int(given.get(f"{name}-parallel-size", 1)) for name in _SIZES)


def arguments_of(spec: ModelSpec) -> list[str]:
    """vLLM reports cached tokens only if asked. A replica with part of a GPU takes part of its memory."""
    arguments = [*spec.args]
    if not any(_CACHED in argument.replace("_", "-") for argument in arguments):
        arguments.append(f"--{_CACHED}")
    if spec.gpus and spec.gpus < 1 and _MEMORY not in _settings(spec):
        arguments.append(f"--{_MEMORY}={_USUAL_MEMORY * spec.gpus:.3g}")
    return arguments


def _settings(spec: ModelSpec) -> dict[str, str]:
    """vLLM's settings, by their long names. The arguments overrule the file that `--config` names."""
    words = []
    for argument in spec.args:
        if argument.startswith("-"):
            words += argument.split("=", 1)
        else:
            words.append(argument)
    long = {short: f"{name}-parallel-size" for name, short in _SIZES.items()}
    given = {long.get(k, k.lstrip("-").replace("_", "-")): v for k, v in pairwise(words) if k.startswith("-")}
    if "config" not in given:
        return given
    try:
        stored = dict(YAML(typ="safe").load(Path(given["config"])) or {})
    except (OSError, YAMLError, TypeError, ValueError) as error:
        raise InputError(
            f"vLLM's --config {given['config']} cannot be read ({error}). Fix it, or set `gpus`."
        ) from None
    return {str(key).replace("_", "-"): str(value) for key, value in stored.items()} | given


def vllm_program(name: str) -> str:
    program = shutil.which("vllm") or shutil.which("vllm", path=Path(sys.executable).parent)
    if program is None:
        raise InputError(f"models.{name}: there is no `vllm` command. Install Misstep's `vllm` extra.")
    return program


def _visible_devices(name: str, gpus: Sequence[int]) -> dict[str, str]:
    if not gpus:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus[-1] + 1))))
    devices = [device for device in visible.split(",") if device]
    if gpus[-1] >= len(devices):
        raise InputError(
            f"models.{name}: the vllm models need {gpus[-1] + 1} GPUs, and CUDA_VISIBLE_DEVICES names "
            f"{len(devices)}. Set `gpus` (0 for a CPU build of vLLM)."
        )
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices[place] for place in gpus)}


class VllmEngine:
    def __init__(self, name: str, spec: ModelSpec, gpus: Sequence[int] = ()) -> None:
        """`gpus` are places among the GPUs that this process sees. By default vLLM sees them all."""
        self._name, self._spec = name, spec
        self._devices = _visible_devices(name, gpus)
        self._process: Guarded | None = None
        # Other users of the machine can reach loopback too.
        self._key = secrets.token_hex(16)

    async def start(self, wants_tools: bool) -> Abilities:
        turn_off_telemetry()
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        command = [vllm_program(self._name), "serve", self._spec.model, *arguments_of(self._spec)]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        variables = {"VLLM_HOST_IP": "127.0.0.1"} | os.environ | self._devices | {"VLLM_API_KEY": self._key}
        self._process = Guarded(command, variables, stderr=subprocess.STDOUT, grace=_SECONDS_TO_END)
        self._process.send(b"", last=True)
        self._death = asyncio.create_task(self._watch(self._process))
        self._client = Client(self._name, self._spec, f"http://127.0.0.1:{port}/v1", self._key)
        try:
            await self._until_healthy()
            abilities = await check_server(self._client, wants_tools)
        except BaseException:
            await self.stop()
            raise
        self._endpoint = Endpoint.after(self._client, abilities)
        return abilities

    async def complete(self, request: Request, seed: int | None, usage: Usage) -> Action:
        reply = asyncio.create_task(self._endpoint.complete(request, seed, usage))
        await asyncio.wait([reply, self._death], return_when=asyncio.FIRST_COMPLETED)
        if reply.done() and not (
            self._death.done() and isinstance(reply.exception(), RunError | MisstepError)
        ):
            return reply.result()
        reply.cancel()
        raise await self.death()

    async def death(self) -> MisstepError:
        """Waits for it."""
        status = await asyncio.shield(self._death)
        return self._failure(f"died with status {status}")

    @property
    def dead(self) -> bool:
        return self._process is not None and self._death.done()

    async def stop(self) -> None:
        if self._process:
            self._process.stop()
            await asyncio.wait([self._death])
            await self._client.close()

    async def _until_healthy(self) -> None:
        deadline = time.monotonic() + self._spec.start_timeout
        while not self._death.done():
            with suppress(aiohttp.ClientError, TimeoutError):
                if (await asyncio.wait_for(self._client.fetch("../health"), 5)).status == 200:
                    return
            if time.monotonic() > deadline:
                raise self._failure(f"was not healthy after {self._spec.start_timeout:g} s (start_timeout)")
            await asyncio.wait([self._death], timeout=0.5)
        raise self._failure(f"ended with status {self._death.result()} before it was ready")

    async def _watch(self, process: Guarded) -> int | None:
        def keep_end_of_log() -> None:
            del process.stdout[:-_LOG_BYTES]

        try:
            await supervise_in_thread(process, keep_end_of_log)
        except OSError as error:
            raise InputError(
                f"models.{self._name}: the `vllm` command cannot start ({error.strerror})."
            ) from None
        return process.status

    def _failure(self, what: str) -> MisstepError:
        assert self._process
        log = Scrubber([self._key, *known_secrets()])(self._process.stdout.decode(errors="replace"))
        end = "\n".join(line[-500:] for line in log.strip().split("\n")[-_LOG_LINES:])
        return MisstepError(f"models.{self._name}: vLLM {what}. Its log ends:\n{end}")
