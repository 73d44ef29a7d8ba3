"""The multi-granular reward of AgenTracer (Zhang et al., 2025), in the form that TRL's GRPOTrainer calls.

    reward = well formed * (agent_weight * same agent + step_weight * exp(-distance**2 / (2 * sigma**2)))

Imports only the standard library, so that a trainer's workers load it at no cost.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from misstep.release.tracer_answers import read_answer

Completion = str | Sequence[Mapping[str, Any]]
"""Plain text, or the messages that TRL passes for a conversational prompt."""


class TracerReward:
    """A class and not a closure, so that it can be pickled."""

    def __init__(self, agent_weight: float = 0.5, step_weight: float = 0.5, sigma: float = 1.0) -> None:
        if not (0 <= agent_weight < math.inf and 0 <= step_weight < math.inf and agent_weight + step_weight):
            raise ValueError("the weights must be finite, not negative and not both 0")
        if not 0 < sigma < math.inf:
            raise ValueError("sigma must be above 0")
        self.agent_weight, self.step_weight, self.sigma = agent_weight, step_weight, sigma
        self.__name__ = "tracer_reward"  # TRL logs a reward under this name.

    def __call__(
        self,
        completions: Sequence[Completion],
        decisive_agent: Sequence[str],
        decisive_step: Sequence[int],
        **other_columns: object,
    ) -> list[float | None]:
        """Never None, which only TRL's signature allows."""
        return [self.of(*row) for row in zip(completions, decisive_agent, decisive_step, strict=True)]

    def of(self, completion: Completion, agent: str, step: int) -> float:
        if not isinstance(completion, str):
            completion = (completion[-1].get("content") if completion else None) or ""
        if (answer := read_answer(completion)) is None:
            return 0.0
        distance = (answer.step - step) / self.sigma
        closeness = math.exp(-distance * distance / 2)
        return self.agent_weight * (answer.agent == agent.strip()) + self.step_weight * closeness


tracer_reward = TracerReward()
