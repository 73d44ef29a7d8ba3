"""The `environment` section of a domain."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from misstep.recipe.base import KeyProblem, Number, Positive, Section
from misstep.records.errors import suggest

_KEYS = {
    "sqlite": ("path", "column"),
    "shop": (),
    "workspace": (
        "path",
        "image",
        "runtime",
        "network",
        "mounts",
        "overlay",
        "timeout",
        "output",
        "memory_mb",
        "disk_mb",
        "processes",
    ),
}


class EnvironmentSpec(Section):
    kind: str
    """A bundled environment, or `module:function`."""
    path: str | None = None
    column: str | None = None
    image: str | None = None
    runtime: Literal["bubblewrap", "docker", "podman"] = "bubblewrap"
    network: bool = False
    mounts: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    overlay: bool = True
    timeout: Annotated[Number, Field(gt=0)] | None = None
    output: Annotated[Positive, Field(ge=100)] = 10_000
    memory_mb: Annotated[Positive, Field(ge=16)] | None = None
    disk_mb: Positive = 512
    processes: Annotated[Positive, Field(ge=8)] = 256

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if self.kind not in _KEYS and not re.fullmatch(r"[\w.]+:\w+", self.kind):
            raise ValueError(
                f"there is no environment {self.kind!r}. {suggest(self.kind, _KEYS)} "
                "Name your own as module:function"
            )
        if self.kind == "sqlite" and not self.path:
            raise ValueError("name a database file or a SQL script, as in {kind: sqlite, path: shop.sql}")
        for key in self.model_dump(exclude={"kind", *_KEYS.get(self.kind, ())}, exclude_defaults=True):
            kinds = " or ".join(f"`kind: {kind}`" for kind, keys in _KEYS.items() if key in keys)
            raise KeyProblem(f"applies only to {kinds}", key)
        return self

    @model_validator(mode="after")
    def _fits_runtime(self) -> Self:
        if self.runtime == "bubblewrap" and self.image:
            raise KeyProblem("needs `runtime: docker` or `runtime: podman`", "image")
        if self.runtime != "bubblewrap" and self.mounts:
            raise KeyProblem("applies only to `runtime: bubblewrap`. Put the files in the image", "mounts")
        return self
