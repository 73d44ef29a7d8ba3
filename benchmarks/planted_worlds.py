"""Simulated agents whose exact chance of success is known before every step. Each reply carries the state.

- `culprit` tasks have one hard step, where a slip is grave: later agents seldom mend it. At any step an agent
  may also make a light slip, which each later agent mends with a chance of one half.
- `twice` tasks have two steps that nearly always go wrong, so that no single repair helps.
- `hopeless` tasks always fail.
- `erosion` tasks fail on the third of many small slips, so that their chance falls in stages.
- `staged` tasks have two hard steps. A slip at the first leaves about half the chance, the second none.
- `chain` tasks may slip gravely at any step, and seldom recover.
- `coin` tasks are graded by chance, so no step has any effect.
"""

import json
import random
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from misstep.models.usage import Usage
from misstep.records import Action, Request, Run
from misstep.system.controls.independence import OPEN_QUESTION

DROP = 0.3
RECOVERY = 0.2
CHAIN_SLIPS = {20: 0.04, 60: 0.012}
# Of a run that slipped at its first step, the share that recovers.
CHAIN_RECOVERY = 0.04


@dataclass(frozen=True)
class World:
    kind: str
    size: int
    hard: tuple[int, ...]
    slip: float
    mend: float

    @classmethod
    def draw(cls, rng: random.Random, kinds: dict[str, int], size: int) -> "World":
        kind = rng.choices(list(kinds), list(kinds.values()))[0]
        if kind == "chain":
            return cls(kind, size, (), CHAIN_SLIPS[size], CHAIN_RECOVERY / size)
        hard = tuple(rng.sample(range(size), 2 if kind in ("twice", "staged") else 1))
        return cls(kind, size, hard, rng.uniform(0.2, 0.6), rng.choice([0, 0.05, 0.15]) / size)

    def moves(self, step: int, state: str) -> dict[str, float]:
        """The chance of each next state."""
        if self.kind in ("hopeless", "coin"):
            return {"grave": 1}
        if self.kind == "erosion":
            worse = {"fine": "worn", "worn": "frayed"}.get(state, "grave")
            return {"grave": 1} if state == "grave" else {worse: 2 / self.size, state: 1 - 2 / self.size}
        if self.kind == "staged":
            if step == min(self.hard):
                return {"worn": 0.3, "fine": 0.7}
            return (
                {"grave": self.slip / 2 + 0.3, "fine": 0.7 - self.slip / 2}
                if (step == max(self.hard) and state == "worn")
                else {state: 1}
            )
        if state == "grave":
            mend = 0 if self.kind == "twice" else self.mend
            return {"fine": mend, "grave": 1 - mend}
        if self.kind == "chain":
            return {"grave": self.slip, "fine": 1 - self.slip}
        grave = (0.98 if self.kind == "twice" else self.slip) if step in self.hard else 0
        light = 0.5 if state == "light" else 0.03
        return {"grave": grave, "light": (1 - grave) * light, "fine": (1 - grave) * (1 - light)}

    def passing(self, state: str) -> float:
        """The chance that a run which ends in this state passes."""
        return 0.5 if self.kind == "coin" else float(state not in ("grave", "light"))


@cache
def chance(world: World, step: int, state: str) -> float:
    if step == world.size:
        return world.passing(state)
    return sum(p * chance(world, step + 1, after) for after, p in world.moves(step, state).items() if p)


def chances_of(world: World, states: list[str]) -> list[float]:
    return [chance(world, step, state) for step, state in enumerate(["fine", *states])]


def states_of(run: Run) -> list[str]:
    return [entry.action.text.split()[0] for entry in run.tape]


def culprit(chances: list[float]) -> int | None:
    """The first step that lowers the chance by at least 0.3, after which it never rises by 0.2 again."""
    for step, (before, after) in enumerate(pairwise(chances)):
        if before - after >= DROP and max(chances[step + 1 :]) < after + RECOVERY:
            return step
    return None


class SimulatedModel:
    """Plays the agents, and judges that name the culprit with the chance `accuracy`, or another step."""

    def __init__(self, world: World, accuracy: float = 0.0) -> None:
        self.world, self.accuracy, self.other_calls, self.control_calls = world, accuracy, 0, 0

    async def complete(self, request: Request, seed: int, usage: Usage) -> Action:
        rng, text = random.Random(seed), request.messages[-1].text
        if "response_format" in request.options.fields:
            self.other_calls += 1
            return Action(self._opinion(text, rng))
        self.control_calls += text == OPEN_QUESTION
        lines = text.split("\n")[1:]
        moves = self.world.moves(len(lines), lines[-1].split()[1] if lines else "fine")
        state = rng.choices(list(moves), list(moves.values()))[0]
        # Every reply is worded differently, so siblings hint at nothing.
        reply = f"{state} {rng.randrange(10**6)}"
        last = len(lines) == self.world.size - 1
        return Action(f"{reply} Answer: {int(self.world.passing(state) == 1)}" if last else reply)

    def _opinion(self, prompt: str, rng: random.Random) -> str:
        states = re.findall(r"\b(fine|light|worn|frayed|grave) \d", prompt)[: self.world.size]
        truth = culprit(chances_of(self.world, states)) if len(states) == self.world.size else None
        others = [step for step in range(self.world.size) if step != truth]
        step = truth if truth is not None and rng.random() < self.accuracy else rng.choice(others)
        return json.dumps({"reason": "The agent slipped at this step.", "step": step, "mode": "wrong_value"})


def coin_grader(task: object, answer: str) -> bool:
    return COIN.random() < 0.5


COIN = random.Random(0)
