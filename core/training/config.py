"""The strict YAML file that says how a tracer is trained."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from misstep.labelling.tracer.saved import MIN_WINDOW
from misstep.recipe.base import Count, KeyProblem, Number, Positive, Section
from misstep.records.errors import InputError, suggest
from misstep.rewards import TracerReward

BUNDLED = {name: Path(__file__).parent / "configs" / f"{name}.yaml" for name in ("ranker", "cpu", "gpu")}
AboveZero = Annotated[Number, Field(gt=0)]


class LoraSpec(Section):
    rank: Positive = 16
    alpha: Positive = 32


class PhaseSpec(Section):
    epochs: AboveZero = 1
    max_steps: Count | None = None
    """Ends the phase early. 0 leaves it out."""
    batch_size: Positive = 4
    accumulate: Positive = 1
    learning_rate: AboveZero = 1e-4


class GrpoSpec(PhaseSpec):
    """Here a batch counts replies, and each prompt gets `generations` of them."""

    generations: Annotated[Positive, Field(ge=2)] = 4
    temperature: AboveZero = 1.0
    learning_rate: AboveZero = 1e-5
    generation_batch_size: Positive | None = None
    """Replies that are generated at once. By default as few as TRL allows."""

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        if self.batch_size * self.accumulate % self.generations:
            raise KeyProblem("must divide batch_size times accumulate", "generations")
        least = math.lcm(self.batch_size, self.generations)
        if self.generated_at_once % least:
            raise KeyProblem(
                f"must be a multiple of batch_size and of generations, such as {least}",
                "generation_batch_size",
            )
        if self.batch_size * self.accumulate % self.generated_at_once:
            raise KeyProblem("must divide batch_size times accumulate", "generation_batch_size")
        return self

    @property
    def generated_at_once(self) -> int:
        """Left to itself TRL generates a whole update's replies together, whose cache can fill a GPU."""
        return self.generation_batch_size or math.lcm(self.batch_size, self.generations)


class RewardSpec(Section):
    agent_weight: Number = 0.5
    step_weight: Number = 0.5
    sigma: AboveZero = 1.0

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.make()
        return self

    def make(self) -> TracerReward:
        return TracerReward(self.agent_weight, self.step_weight, self.sigma)


class RankerConfig(Section):
    kind: Literal["ranker"]
    model: Annotated[str, Field(min_length=1)] = "answerdotai/ModernBERT-base"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    window: Annotated[Positive, Field(ge=MIN_WINDOW)] = 1024
    """Tokens that the encoder reads at once."""
    step_tokens: Annotated[Positive, Field(ge=8)] = 64
    """Of each step, half from its start and half from its end."""
    max_total_steps: Positive = 20_000
    """Over all labels. It bounds the time and the memory on a large release."""


class TrainConfig(Section):
    kind: Literal["generator"] = "generator"
    model: Annotated[str, Field(min_length=1)]
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: Annotated[Count, Field(lt=2**32)] = 0
    max_tokens: Positive = 4096
    """Of a prompt and its reply together."""
    max_new_tokens: Positive = 128
    checkpointing: bool = False
    lora: LoraSpec = LoraSpec()
    sft: PhaseSpec = PhaseSpec()
    grpo: GrpoSpec = GrpoSpec()
    reward: RewardSpec = RewardSpec()

    @model_validator(mode="after")
    def _trains(self) -> Self:
        if self.sft.max_steps == self.grpo.max_steps == 0:
            raise KeyProblem("sft is left out too, so nothing would be trained", "grpo", "max_steps")
        return self


_KINDS: dict[str, type[TrainConfig | RankerConfig]] = {"generator": TrainConfig, "ranker": RankerConfig}


def load_config(name: str) -> TrainConfig | RankerConfig:
    """`name` is a bundled configuration or a file. A model's folder is relative to that file."""
    path = BUNDLED.get(name, Path(name))
    try:
        data = YAML(typ="safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"--config: cannot read {path}: {error.strerror}. Give ranker, cpu, gpu or a file."
        ) from None
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: not valid YAML.") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected keys and values. Start from a copy of {BUNDLED['cpu']}.")
    kind = str(data.get("kind", "generator"))
    if kind not in _KINDS:
        raise InputError(f"{path}: kind: there is no kind {kind!r}. {suggest(kind, _KINDS)}")
    try:
        config = _KINDS[kind].model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        keys = ".".join(map(str, (*first["loc"], *getattr(cause, "path", ()))))
        problem = str(cause or first["msg"])
        if not problem.endswith((".", "?")):
            problem += "."
        raise InputError(f"{path}: {keys}: {problem}") from None
    folder = path.parent / Path(config.model).expanduser()
    return config.model_copy(update={"model": str(folder.resolve())}) if folder.is_dir() else config
