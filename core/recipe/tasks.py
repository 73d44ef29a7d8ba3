"""The `tasks`, `traces` and `grader` sections of a domain."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator

from misstep.recipe.base import Count, Fraction, Number, Positive, Section

AnswerIs = Literal["letter", "text", "index", "number"]


def _names_or_flag(value: Any) -> Any:
    """True, or an empty list, leaves the columns to be found."""
    if value is True or value == []:
        return None
    return value


class TaskSource(Section):
    path: str | None = None
    preset: str | None = None
    hub: str | None = None
    generator: str | None = None
    harbor: str | None = None
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    sheet: str | None = None
    id: str | None = None
    question: str | None = None
    answer: str | None = None
    tests: str | None = None
    context: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    """The decimal mark of the answers, for a file that leaves it in doubt."""
    options: Annotated[Literal[False] | str | tuple[str, ...] | None, BeforeValidator(_names_or_flag)] = None
    """The column of a multiple-choice task's options, or one for each."""
    answer_is: AnswerIs | None = None
    encoding: str | None = None
    offset: Count = 0
    limit: Positive | None = None
    licence: str | None = None
    credit: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(name or "utf-8").name)
        except LookupError:
            raise ValueError("expected the name of an encoding, such as cp1251 or shift_jis") from None
        return name

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [key for key in ("path", "hub", "generator", "harbor") if getattr(self, key)]
        if not given and not self.preset:
            raise ValueError("say where the tasks come from: path, preset, hub, generator or harbor")
        if len(given) > 1 or ((self.generator or self.harbor) and self.preset):
            raise ValueError("give one of path, hub, generator and harbor (a preset may go with path or hub)")
        return self


class OutcomeFile(Section):
    path: str
    id: str | None = None
    outcome: str | None = None
    on: str | None = None
    """The field of a run's record that holds that id. By default, the run's task id."""

    @model_validator(mode="before")
    @classmethod
    def _by_path(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"path": data}
        return data


class TraceSource(Section):
    paths: tuple[str, ...] = ()
    hub: str | None = None
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    messages: str | None = None
    question: str | None = None
    task_id: str | None = None
    outcome: str | None = None
    outcomes: OutcomeFile | None = None
    assume_failed: bool = False
    licence: str | None = None
    credit: str | None = None

    @model_validator(mode="after")
    def _some_source(self) -> Self:
        if not (self.paths or self.hub):
            raise ValueError("say where the traces are: paths or hub")
        return self


class GraderSpec(Section):
    name: str
    """A bundled grader, or `module:function`."""
    tolerance: Number | None = None
    threshold: Fraction = 0.6
    timeout: Number = 10
    model: str | None = None
    rubric: str | None = None
    reward: str | None = None
    """The key to read from a Harbor task's reward.json."""

    @model_validator(mode="before")
    @classmethod
    def _whole_reward(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("name") == "harbor":
            return {"threshold": 1} | data
        return data
