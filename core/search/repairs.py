"""Where the fixed action of a natural failure comes from."""

import re
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from misstep.episodes.substitutes import visible_text, with_own_ids
from misstep.labelling.job import RecipeRunner
from misstep.records import Action, Entry, Replay, Run
from misstep.search.analyzer import Analyzer
from misstep.search.replayer import Replayer, successes
from misstep.search.siblings import compatible, same_prefix


def reveals_answer(runner: RecipeRunner, entry: Entry, repair: Action) -> bool:
    """Whether the repair states the gold answer although the agent could not yet have had it.

    An agent could have it if it stood in the task, in a tool's result or in another agent's message. Its
    own prompt and worked examples do not count: a number there is the answer only by coincidence.
    """
    if runner.domain.uses_private_facts(runner.task, entry, repair.content):
        return True
    states = runner.domain.grader.states_answer
    if not states(runner.task, repair.content):
        return False
    seen = visible_text(entry)
    start = seen.find(runner.task.question)
    return not states(runner.task, seen[start:] if start >= 0 else re.sub(r"(?s)\Asystem: .*?\n\n", "", seen))


PER_SOURCE = 2
SCREEN = 4


@dataclass(frozen=True, slots=True)
class Repair:
    step: int
    action: Action
    source: str
    reason: str | None = None


class Repairs:
    def __init__(self, replayer: Replayer, siblings: Sequence[Run]) -> None:
        self._replayer, self._run, self._runner = replayer, replayer.run, replayer.runner
        self._successes = [sibling for sibling in siblings if sibling.outcome == "success"]
        model = self._runner.recipe.analyzer
        self.analyzer = Analyzer(self._runner, model, self._run) if model else None
        self.refuted: set[tuple[int, str]] = set()
        self.screened = 0
        self.guarded: set[tuple[int, str]] = set()

    async def find(self, step: int, probes: Sequence[Replay], screen: bool) -> Repair | None:
        """The first promising repair, in the order of the recipe's sources.

        The agent's own reply to this very prefix, from a run that then succeeded, is promising as it
        is, unless `screen` is set. Any other repair must first rescue a few replays.
        """
        async for repair, own in self._proposals(step, probes):
            key = (step, repair.action.content)
            if key in self.refuted or key[1].strip() == self._run.tape[step].action.content.strip():
                continue
            if not own and reveals_answer(self._runner, self._run.tape[step], repair.action):
                self.guarded.add(key)
            elif (own and not screen) or await self._rescues(repair):
                return repair
            else:
                self.refuted.add(key)
        return None

    async def _proposals(self, step: int, probes: Sequence[Replay]) -> AsyncIterator[tuple[Repair, bool]]:
        entry = self._run.tape[step]
        for source in self._runner.recipe.replay.repairs:
            if source == "resample":
                for action in _best_resamples(
                    [probe for probe in probes if probe.step == step], entry.action
                ):
                    yield Repair(step, with_own_ids(action, entry), source), True
            elif source == "sibling":
                fitting = [sibling for sibling in self._successes if compatible(self._run, sibling, step)]
                for sibling in fitting[:PER_SOURCE]:
                    action = with_own_ids(self._runner.domain.matcher.moved(sibling.tape[step], entry), entry)
                    yield Repair(step, action, source), same_prefix(self._run, sibling, step)
            elif self.analyzer and (fix := await self.analyzer.fix(step)):
                yield Repair(step, fix.action, source, fix.reason), False

    async def _rescues(self, repair: Repair) -> bool:
        self.screened += 1
        trial = self._replayer.trial("screen", repair.step, repair.action.content)
        for size in (SCREEN, 2 * SCREEN):
            replays = await self._replayer.arm(
                "screen", trial, repair.step, "fixed", repair.action, range(size)
            )
            wins = successes(self._replayer.usable(replays))
            if wins != 1:
                break
        return wins > 1


def _best_resamples(probes: Sequence[Replay], faulty: Action) -> list[Action]:
    """Replies that led to success, those with the best record first."""
    record: Counter[str] = Counter()
    won: dict[str, Action] = {}
    for probe in probes:
        if probe.action and probe.action.content != faulty.content:
            record[probe.action.content] += 1 if probe.outcome == "success" else -1
            if probe.outcome == "success":
                won.setdefault(probe.action.content, probe.action)
    return [won[content] for content in sorted(won, key=lambda content: -record[content])[:PER_SOURCE]]
