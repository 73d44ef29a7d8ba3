"""The `review` section, and the files of decisions that it names."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from misstep.recipe.base import Count, Section, as_list
from misstep.records.errors import InputError, suggest
from misstep.records.taxonomy import MODES

REVIEW_VERSION = 1
MAX_BYTES = 64 * 2**20
_Text = Annotated[str, Field(max_length=10_000)]


class ReviewSpec(Section):
    paths: Annotated[
        tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1), BeforeValidator(as_list)
    ]
    """Files saved from the report. Of two decisions on one run, the later stands."""
    replay: bool = False
    """Spend model calls on confirming the steps that the review names."""


def as_review(value: Any) -> Any:
    if isinstance(value, str | list):
        return {"paths": value}
    return value


class Decision(Section):
    """What a person decided about one failed run."""

    run_id: Annotated[str, Field(min_length=1)]
    decision: Literal["accept", "reject", "correct"]
    seen_step: Count | None = None
    """The step that was labelled when they decided."""
    step: Count | None = None
    mode: str | None = None
    reason: _Text | None = None
    note: _Text | None = None

    @field_validator("mode")
    @classmethod
    def _known_mode(cls, mode: str | None) -> str | None:
        if mode is not None and mode not in MODES:
            raise ValueError(f"there is no mode {mode!r}. {suggest(mode, MODES)}")
        return mode

    @model_validator(mode="after")
    def _changes_fit(self) -> Self:
        changes = self.step is not None or self.mode or self.reason
        if self.decision == "correct" and not changes:
            raise ValueError("a correction needs a `step`, a `mode` or a `reason`")
        if self.decision != "correct" and changes:
            raise ValueError("`step`, `mode` and `reason` go only with the decision `correct`")
        return self


def read_decisions(spec: ReviewSpec, folder: Path) -> dict[str, Decision]:
    """By run. Of two decisions on one run, the later stands."""
    files = (folder / Path(path).expanduser() for path in spec.paths)
    return {each.run_id: each for file in files for each in _read(file)}


def _read(file: Path) -> list[Decision]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES // 2**20} MiB. Split it into several files.")
        data = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}.") from None
    if not (isinstance(data, dict) and isinstance(data.get("decisions"), list)):
        raise InputError(f"{file} has no list of `decisions`. Save one from the report.")
    if data.get("format_version", REVIEW_VERSION) != REVIEW_VERSION:
        raise InputError(f"{file} has format version {data['format_version']!r}. Upgrade Misstep.")
    return [_decision(each, f"{file}, decision {n}") for n, each in enumerate(data["decisions"], 1)]


def _decision(data: object, where: str) -> Decision:
    try:
        return Decision.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        keys = "".join(f"{key}: " for key in (*first["loc"], *getattr(cause, "path", ())))
        raise InputError(f"{where}: {keys}{str(cause or first['msg']).rstrip('.')}.") from None
