"""Starts a private Ray on loopback, or joins the user's cluster."""

import inspect
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from misstep.models.retry import Again, retried_sync
from misstep.models.telemetry import turn_off_telemetry
from misstep.processes.guard import kill_marked
from misstep.processes.supervisor import reaping
from misstep.recipe.operation import RaySpec
from misstep.records.errors import InputError, MisstepError

_PRIVATE = {
    "include_dashboard": False,
    "object_store_memory": 256 * 2**20,
    "_skip_env_hook": True,
    # No process is started before an actor needs it, and nothing is gathered for the dashboard.
    "_system_config": {
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        "enable_metrics_collection": False,
        "task_events_report_interval_ms": 0,
    },
}
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_START_TRIES = 3
_IDLE_PROGRAM = (sys.executable, "-I", "-S", "-c", "import signal; signal.pause()")


def import_ray(private: bool) -> Any:
    """Ray reads these settings once, as it is imported."""
    turn_off_telemetry()
    # Otherwise `uv run` ships the working folder to every worker.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    # Misstep notices a dead actor itself, and drops the other calls that were waiting for it.
    os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"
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
        # Inside a Ray job, this holds the runtime environment of another cluster.
        os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
    import ray

    return ray


def without_api_server() -> AbstractContextManager[object]:
    """Keep a head node from starting its API server.

    With the dashboard off, that process only gathers usage statistics, and asks cloud metadata addresses
    which provider it runs on even when reporting is disabled. Ray has no setting for this.
    """
    from ray._private import services

    return _replaced(services, "start_api_server", lambda *args, **kwargs: ("", None))


@contextmanager
def connected(spec: RaySpec, modules: list[str], variables: dict[str, str]) -> Iterator[Any]:
    """Enter in a thread that outlives the work: a private Ray's processes die with it, even on kill -9.

    The job's actors get these modules and environment variables.
    """
    ray = import_ray(private=spec.address is None)
    with ExitStack() as held:
        # Ray prints a paragraph about each worker that dies, whatever `log_to_driver` says.
        held.enter_context(_replaced(ray._private.worker, "_worker_logs_enabled", False))
        if spec.address:
            held.callback(ray.shutdown)
            _join(ray, spec.address, {"py_modules": modules or None, "env_vars": variables})
        else:
            os.environ.update(variables)
            mark = held.enter_context(reaping())
            held.callback(ray.shutdown)
            _start(ray, mark, spec.workers)
        yield ray


def _start(ray: Any, mark: str, cores: int | None) -> None:
    """Without `cores`, Ray counts the machine's."""

    def attempt() -> None:
        try:
            with without_api_server(), _without_monitors(), _without_agents():
                ray.init("local", num_cpus=cores, **_PRIVATE, **_QUIET)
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


def _without_monitors() -> AbstractContextManager[object]:
    """One serves the autoscaler, and one forwards logs. Only `ray start` offers these settings."""
    from ray._private import parameter

    settings: dict[str, Any] = {"no_monitor": True, "include_log_monitor": False}
    return _replaced(parameter, "RayParams", partial(parameter.RayParams, **settings))


@contextmanager
def _without_agents() -> Iterator[None]:
    """Give a node idle programs for its two agents, which serve the dashboard and runtime environments.

    A private Ray uses neither. Each costs a second of CPU, and no setting leaves it out. The node dies unless
    they keep running and their ports are known within 15 seconds. Ray marks an unused port with -1.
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
        with _replaced(
            services, "_build_python_executable_command_memory_profileable", lambda *_: _IDLE_PROGRAM
        ):
            return original(**(given | {"runtime_env_agent_port": _reserved_port()}))

    with _replaced(services, "start_raylet", start_raylet):
        yield


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)


def _reserved_port() -> int:
    """For a minute after a connection closes, the system gives its port only to a server that names it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def _first_line(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0]


def _join(ray: Any, address: str, environment: dict[str, Any]) -> None:
    try:
        if address != "auto":
            parts = urlsplit(address if "://" in address else f"//{address}")
            # Ray itself would keep trying for minutes.
            socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
        ray.init(address, runtime_env=environment, **_QUIET)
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
