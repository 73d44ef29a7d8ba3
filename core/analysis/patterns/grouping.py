"""Puts failures that went wrong in the same way into one group. No model is asked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from misstep.analysis.patterns.differences import WORDING, Kind
from misstep.analysis.patterns.failures import Failure, one_per_run
from misstep.records.ids import digest

# A fix is worded anew each time, so any word may be on one side by chance. One that marks a mistake is on
# the same side again and again, in several tasks.
FEWEST_TASKS = 3
ONE_SIDED = 4
MOST_WORDS = 20
_FILLERS = frozenset({"a", "an", "and", "by", "from", "in", "is", "it", "of", "that", "the", "then", "to"})
_Mark = tuple[bool, str]
"""Whether the word is in the faulty action or in the fix, and the word."""


@dataclass(frozen=True, order=True, slots=True)
class Key:
    injected: bool
    evidence: str
    domain: str
    agent: str
    kind: Kind

    @property
    def id(self) -> str:
        return digest(self.injected, self.evidence, self.domain, self.agent, self.kind.text)[:8]

    @property
    def description(self) -> str:
        return f"{self.agent}: {self.kind.text}"


def grouped(failures: Iterable[Failure]) -> list[tuple[Key, list[Failure]]]:
    """Largest first, and those of injections last."""
    groups: dict[Key, list[Failure]] = defaultdict(list)
    for each in failures:
        key = Key(each.origin == "injected", each.evidence, each.domain, each.agent, each.difference.kind)
        groups[key].append(each)
    parts = [
        (replace(key, kind=kind), sorted(members, key=lambda each: (each.id, each.step)))
        for key, whole in groups.items()
        for kind, members in _by_words(key.kind, whole)
    ]
    return sorted(parts, key=lambda part: (part[0].injected, -len(one_per_run(part[1])), part[0]))


def _by_words(kind: Kind, failures: list[Failure]) -> Iterator[tuple[Kind, list[Failure]]]:
    """Splits the failures that differ from their fixes only in words. Other kinds stay whole."""
    if kind.name != WORDING:
        yield kind, failures
        return
    for _ in range(MOST_WORDS):
        marks = _telling_marks(failures)
        if not marks:
            break
        members = [each for each in failures if marks[0] in _marks(each)]
        failures = [each for each in failures if marks[0] not in _marks(each)]
        yield replace(kind, text=f"{kind.subject} {_named(marks[0], members)}"), members
    if failures:
        yield kind, failures


def _telling_marks(failures: Sequence[Failure]) -> list[_Mark]:
    """The best first. A wrong word says more than a missing one, which several mistakes may share."""
    counts = Counter(mark for each in failures for mark in _marks(each))
    tasks = Counter(mark for _, mark in {(each.task_id, mark) for each in failures for mark in _marks(each)})
    telling = [
        mark
        for mark, count in counts.items()
        if tasks[mark] >= FEWEST_TASKS and count >= ONE_SIDED * counts[not mark[0], mark[1]]
    ]
    return sorted(telling, key=lambda mark: (-counts[mark] * (1.25 if mark[0] else 1), mark))


def _named(mark: _Mark, members: Sequence[Failure]) -> str:
    others = Counter(word for each in members for wrong, word in sorted(_marks(each)) if wrong != mark[0])
    other = next((word for word, count in others.most_common(1) if count >= 0.8 * len(members)), None)
    wrong, right = (mark[1], other) if mark[0] else (other, mark[1])
    if wrong and right:
        return f'has "{wrong}" where the fix has "{right}"'
    return f'has "{wrong}", and the fix does not' if wrong else f'lacks "{right}", which the fix has'


def _marks(failure: Failure) -> set[_Mark]:
    sides = {True: failure.difference.wrong_words, False: failure.difference.missing_words}
    return {(wrong, word) for wrong, words in sides.items() for word in words - _FILLERS}
