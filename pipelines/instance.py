"""The Dagster instance that lives in an output folder."""

import logging
import re
import shutil
import socket
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import psutil
import yaml

from misstep.records.cache import cache_folder
from misstep.records.errors import InputError
from misstep.records.ids import digest
from misstep.storage.files import explained_writes, write_text

if TYPE_CHECKING:
    import dagster as dg

_PROCESS_TAG = "misstep/process"
_PLAIN_PATH = re.compile(r"[^[*?#%]*")


def dagster_home(out: Path) -> Path:
    home = out.resolve() / "dagster"
    if not (home / "dagster.yaml").exists():
        write_text(home / "dagster.yaml", (files("misstep.pipelines") / "dagster.yaml").read_text("utf-8"))
    if _PLAIN_PATH.fullmatch(str(home)):
        return home
    return _plain_link_to(home)


def _plain_link_to(home: Path) -> Path:
    """Dagster puts its folder's path into glob patterns and database URLs, and escapes nothing."""
    cache = cache_folder().absolute()
    if not _PLAIN_PATH.fullmatch(str(cache)):
        raise InputError(
            f"Dagster cannot use a path with any of [ * ? # %, which both {home} and {cache} have. "
            "Set MISSTEP_CACHE to a folder with a plain name."
        )
    link = cache / "dagster" / digest(str(home))
    with explained_writes(link), suppress(FileExistsError):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(home, target_is_directory=True)
    return link


def open_instance(out: Path) -> "dg.DagsterInstance":
    import dagster as dg
    from dagster._core.instance.ref import InstanceRef

    logging.getLogger("alembic").setLevel(logging.ERROR)
    home = dagster_home(out)
    try:
        if not (home / "history").exists():
            _create_databases(home)
        return dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides=_faster_event_log(home)))
    except Exception as error:  # YAML's, Dagster's, an import's or any database driver's.
        listed = error.errors if isinstance(error, dg.DagsterInvalidConfigError) else []
        said = " ".join(each.message for each in listed) or f"{error} {error.__cause__ or ''}"
        cause = " ".join(said.partition("Stack Trace:")[0].split())
        cause = re.sub(r"""(://[^:/\s]*:)\S+(?=@)|(password\W{1,4})[^\s'"]+(?=['"&])""", r"\1\2***", cause)
        raise InputError(
            f"{home.resolve() / 'dagster.yaml'}: Dagster cannot open its instance: {cause[:500]}"
        ) from None


def _faster_event_log(home: Path) -> dict[str, object]:
    """On the same files as Dagster's own, and only if the settings leave them there."""
    settings = yaml.safe_load((home / "dagster.yaml").read_bytes()) or {}
    if "storage" in settings or "event_log_storage" in settings:
        return {}
    config = {"base_dir": str(home / "history" / "runs")}
    storage = {"module": "misstep.pipelines.event_log", "class": "KeptEnginesEventLog", "config": config}
    return {"event_log_storage": storage}


def _create_databases(home: Path) -> None:
    """Dagster never finishes a database that a kill left half made, so each is moved in whole."""
    import dagster as dg

    with TemporaryDirectory(prefix=".draft", dir=home) as draft:
        shutil.copy(home / "dagster.yaml", draft)
        dg.DagsterInstance.from_config(draft).dispose()
        for name in ("schedules", "history"):
            # Another process may have been first, and settings may keep the databases elsewhere.
            with suppress(OSError):
                Path(draft, name).rename(home / name)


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
