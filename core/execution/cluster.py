"""Starts a private Ray on loopback, or joins the user's cluster."""

import inspect
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from misstep.models.retry import Again, retried_sync
from misstep.models.telemetry import turn_off_telemetry
from misstep.processes.guard import kill_marked
from misstep.processes.supervisor import reaping
from misstep.records.errors import InputError, MisstepError

_OBJECT_STORE_BYTES = 256 * 2**20
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_START_TRIES = 3


def import_ray(private: bool) -> Any:
    """Ray reads these settings once, as it is imported."""
    turn_off_telemetry()
    # Otherwise `uv run` ships the working folder to every worker.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    if private:
        # Despite its name, this makes Ray take 127.0.0.1 for its address on every system.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # Ray runs workers at a low priority, at which any other process would starve the local engine.
        os.environ.setdefault("RAY_worker_niceness", "0")
        # Left to itself, Ray would write a token into the home folder, and announce it.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # On a busy machine, Ray's own 30 and 60 seconds are too few.
        os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "120")
        os.environ.setdefault("RAY_worker_register_timeout_seconds", "300")
    import ray

    return ray


@contextmanager
def without_api_server() -> Iterator[None]:
    """Keep a head node from starting its API server.

    With the dashboard off, that process only gathers usage statistics, and asks cloud metadata addresses
    which provider it runs on even when reporting is disabled. Ray has no setting for this.
    """
    from ray._private import services

    original = services.start_api_server
    services.start_api_server = lambda *args, **kwargs: ("", None)
    try:
        yield
    finally:
        services.start_api_server = original


@contextmanager
def connected(address: str | None, modules: list[str]) -> Iterator[Any]:
    """Enter in a thread that outlives the work: a private Ray's processes die with it, even on kill -9."""
    ray = import_ray(private=address is None)
    with ExitStack() as held:
        if address:
            held.callback(ray.shutdown)
            _join(ray, address, modules)
        else:
            mark = held.enter_context(reaping())
            held.callback(ray.shutdown)
            _start(ray, mark)
        yield ray


def _start(ray: Any, mark: str) -> None:
    def attempt() -> None:
        try:
            with without_api_server(), _without_waiting_for_agents():
                ray.init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, **_QUIET)
        except Exception as error:  # Ray raises a bare Exception when its node is late.
            ray.shutdown()
            # Ray forgets the processes of a node that did not finish starting.
            kill_marked(mark)
            raise Again(_first_line(error)) from None

    try:
        retried_sync(attempt, _START_TRIES)
    except Again as cause:
        raise MisstepError(
            f"Ray did not start in {_START_TRIES} tries ({cause}). "
            "Finished work is kept; if the machine is busy, run the same command when it is less so."
        ) from None


@contextmanager
def _without_waiting_for_agents() -> Iterator[None]:
    """Tell a node the ports of its two agents beforehand.

    Otherwise the node dies unless the agents report their ports within 15 seconds, which no setting
    lengthens. One agent serves the dashboard and metrics, which are not used. Ray marks such ports with -1.
    """
    from ray._private import services

    raylet = import_module("ray._raylet")  # Its type stubs lack these names.
    original: Any = services.start_raylet
    unused = (
        raylet.METRICS_AGENT_PORT_NAME,
        raylet.METRICS_EXPORT_PORT_NAME,
        raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    )

    def start_raylet(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        for name in unused:
            raylet.persist_port(given["session_dir"], given["node_id"], name, -1)
        return original(**(given | {"runtime_env_agent_port": _reserved_port()}))

    services.start_raylet = start_raylet
    try:
        yield
    finally:
        services.start_raylet = original


def _reserved_port() -> int:
    """For a minute after a connection closes, the system gives its port only to a server that names it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def _first_line(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0]


def _join(ray: Any, address: str, modules: list[str]) -> None:
    try:
        if address != "auto":
            parts = urlsplit(address if "://" in address else f"//{address}")
            # Ray itself would keep trying for minutes.
            socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
        ray.init(address, runtime_env={"py_modules": modules} if modules else None, **_QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        cause = _first_line(error)
        raise InputError(f"ray.address: cannot join {address} ({cause}). Check `ray status`.") from None


def user_modules(folder: Path) -> list[str]:
    """The modules and packages beside the recipe that loading it has imported."""
    found = set()
    for name, module in list(sys.modules.items()):
        if not module or "." in name or name in ("misstep", "__main__"):
            continue
        places = vars(module).get("__path__") or [vars(module).get("__file__")]
        found |= {str(place) for place in places if place and Path(place).parent == folder}
    return sorted(found)
