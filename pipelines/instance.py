"""The Dagster instance that lives in an output folder."""

import socket
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from misstep.files import write_text

if TYPE_CHECKING:
    import dagster as dg

_PROCESS_TAG = "misstep/process"


def dagster_home(out: Path) -> Path:
    home = out.resolve() / "dagster"
    if not (home / "dagster.yaml").exists():
        write_text(home / "dagster.yaml", (files("misstep.pipelines") / "dagster.yaml").read_text("utf-8"))
    return home


def process_tags() -> dict[str, str]:
    """Says which process is executing a run."""
    return {_PROCESS_TAG: _name(psutil.Process())}


def unfinished_runs(instance: "dg.DagsterInstance") -> list["dg.DagsterRun"]:
    """Fails runs whose process was killed, which would hold their slots for ever. Returns the rest."""
    import dagster as dg

    ended = (dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED)
    alive = []
    for run in instance.get_runs(dg.RunsFilter(statuses=[s for s in dg.DagsterRunStatus if s not in ended])):
        if _killed(run.tags.get(_PROCESS_TAG, "")):
            instance.report_run_failed(
                run, "Its process was killed. The next run carries on from the journal."
            )
        else:
            alive.append(run)
    return alive


def _name(process: psutil.Process) -> str:
    return f"{socket.gethostname()}:{process.pid}:{process.create_time():.0f}"


def _killed(tag: str) -> bool:
    if not tag.startswith(f"{socket.gethostname()}:"):
        return False
    _, pid, started = tag.rsplit(":", 2)
    try:
        process = psutil.Process(int(pid))
        # A process's start is worked out from the boot time, which clock adjustments move a little.
        another = abs(float(process.create_time()) - int(started)) > 5
        return another or bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
