"""The sections that say where a build runs, when it stops and where it is published."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from misstep.recipe.base import KeyProblem, Number, Positive, Section


class RaySpec(Section):
    address: str | None = None
    """A cluster's address, or `auto`. By default, a build starts a private Ray."""
    workers: Positive | None = None
    """By default it follows the models' slots and the work that waits, up to 64."""


class BudgetSpec(Section):
    tokens: Positive | None = None
    """Prompt, reply and thinking tokens together."""
    money: Annotated[Number, Field(gt=0)] | None = None
    """It needs a model with a price. A model without one counts as free."""


class PublishSpec(Section):
    repo: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    """A dataset repo on the Hugging Face Hub."""
    url: str | None = None
    """An fsspec URL, in place of a repo."""
    private: bool = True
    """Set false to create a public repo, or to write to one."""
    allow_shrink: bool = False
    """Publish even if the place holds more domains, tasks or labels than the release."""

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if (self.repo is None) == (self.url is None):
            raise ValueError("give either `repo` or `url`")
        if self.url is not None and not re.fullmatch(r"[\w+]+://(?![^/]*:[^/]*@)[^?]+", self.url):
            raise KeyProblem(
                "expected a URL such as s3://bucket/folder, with no password or query in it", "url"
            )
        return self

    @property
    def place(self) -> str:
        return str(self.repo or self.url)
