"""The ways to start work: the command line, and Dagster's jobs, schedules and sensors."""

from pathlib import Path
from typing import TYPE_CHECKING

from misstep.models.telemetry import turn_off_telemetry

if TYPE_CHECKING:
    from dagster import Definitions

__all__ = ["definitions"]


def definitions(
    recipe: Path | str | None = None, out: Path | str = "out", key_prefix: str | None = None
) -> "Definitions":
    """Everything that Dagster needs to run a recipe (by default the quickstart), for your own deployment.

    `key_prefix` goes before every name. Nothing that calls a model runs until you switch it on.
    """
    turn_off_telemetry()
    from misstep.pipelines.deployment import make_definitions

    return make_definitions(recipe, out, key_prefix, may_spend=False)
