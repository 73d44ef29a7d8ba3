"""How an asset gets its build, and how it fails."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

import dagster as dg

from misstep.assets.names import Names
from misstep.execution.build import Build
from misstep.records.errors import MisstepError


class Builds(Protocol):
    """The resource that every asset needs."""

    def open(self, context: dg.AssetExecutionContext) -> AbstractContextManager[Build]:
        """A build that has been entered."""


@contextmanager
def opened(context: dg.AssetExecutionContext, names: Names) -> Iterator[Build]:
    """Dagster logs an error with all of its causes. Of a `Failure`, it shows the description first."""
    builds: Builds = getattr(context.resources, names.resource)
    try:
        with builds.open(context) as build, build.scrub.hiding_errors():
            yield build
    except MisstepError as error:
        raise dg.Failure(str(error), allow_retries=False) from error
