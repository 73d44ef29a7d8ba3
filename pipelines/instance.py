"""The Dagster instance that lives in an output folder."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from misstep.files import write_text

if TYPE_CHECKING:
    import dagster as dg

LAUNCHED_BY_BUILD = {"misstep/launcher": "misstep build"}


def dagster_home(out: Path) -> Path:
    home = out.resolve() / "dagster"
    if not (home / "dagster.yaml").exists():
        write_text(home / "dagster.yaml", (files("misstep.pipelines") / "dagster.yaml").read_text("utf-8"))
    return home


def open_instance(out: Path) -> "dg.DagsterInstance":
    """Call with the folder's lock held: any unfinished run of `misstep build` is then a killed one."""
    import dagster as dg

    instance = dg.DagsterInstance.from_config(str(dagster_home(out)))
    statuses = dg.DagsterRunStatus
    unfinished = [statuses.NOT_STARTED, statuses.STARTING, statuses.STARTED, statuses.CANCELING]
    for run in instance.get_runs(dg.RunsFilter(statuses=unfinished, tags=LAUNCHED_BY_BUILD)):
        instance.report_run_failed(run, "Its process was killed. A later build carried on.")
    return instance
