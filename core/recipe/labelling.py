"""The `inject`, `replay`, `judges` and `views` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from misstep.recipe.base import Count, Fraction, KeyProblem, Positive, Section, short_for

Repair = Literal["resample", "sibling", "analyzer"]
Protocol = Literal["whole", "stepwise", "verify"]


class InjectSpec(Section):
    per_success: Count = 1
    faults: tuple[str, ...] | None = None
    tries: Positive = 3
    max_per_task: Positive = 6


def _name_or_flag(value: Any) -> Any:
    if isinstance(value, list | dict):
        raise ValueError("expected the name of a model, or false")
    if value is None or isinstance(value, bool):
        return value
    return str(value)


class ReplaySpec(Section):
    repairs: tuple[Repair, ...] = ("resample", "sibling")
    alpha: Annotated[Fraction, Field(gt=0, le=0.5)] = 0.05
    min_effect: Annotated[Fraction, Field(gt=0)] = 0.3
    max_runs: Annotated[Positive, Field(ge=5, le=1000)] = 24
    max_search: Positive = 64
    analyzer: str | None = None
    explainer: Annotated[str | bool | None, BeforeValidator(_name_or_flag)] = None
    branches: bool = True
    effort: Literal["default", "thorough"] = "default"
    tracer: str | None = None


class JudgeSpec(Section):
    model: str
    protocol: Protocol = "whole"


class JudgesSpec(Section):
    models: tuple[Annotated[JudgeSpec, short_for("model")], ...] | None = None
    quorum: Positive | None = None
    window: Annotated[Positive, Field(ge=1000)] = 12_000
    max_tokens: Positive | None = None
    min_precision: Fraction = 0.8
    accept_unmeasured: bool = False

    @property
    def answer_tokens(self) -> int:
        return self.max_tokens or 300

    @model_validator(mode="after")
    def _reachable_quorum(self) -> Self:
        seats = 3 if self.models is None else len(self.models)
        if seats and self.quorum and self.quorum > seats:
            raise KeyProblem(f"{self.quorum} judges cannot agree on a panel of {seats}", "quorum")
        return self


class ViewsSpec(Section):
    evidence: tuple[Literal["replay", "consensus", "source", "review"], ...] = ("replay",)
