"""The fork control: a run that is forked, and given its own later replies, must go as it went.

The tools after the fork do run, so whatever a restore lost shows in their results or in the verdict.
"""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest

from misstep.episodes.matching import Matcher
from misstep.records import Check, Entry, Run
from misstep.records.errors import RunError
from misstep.records.ids import digest
from misstep.system.domain import Domain
from misstep.system.runner import TaskRunner

STEPS_OF_A_RUN = 4
# A tool or a grader may be random. A difference is put down to the fork if it shows this often in a row.
TRIES = 6
# In a longer result a number may be a size, a time or a process id, which no fork keeps.
_SHORT_RESULT = 8
_WORD = re.compile(r"\w+(?:[.:-]\w+)*")
_CALENDAR = re.compile(r"Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec")
_QUOTED = 120
_REMEDY = (
    "Keep all that the agents change in the environment, where a fork restores it, "
    "or give the domain a `reset` for what lies outside."
)


@dataclass(frozen=True, slots=True)
class _Difference:
    """One way in which a fork went otherwise than its run."""

    where: str
    words: frozenset[str]
    """Those that only one of the two had. Chance gives other words each time."""


_VERDICT = _Difference("verdict", frozenset())


def has_state(runner: TaskRunner, run: Run) -> bool:
    """False only where a step leaves nothing behind but its text."""
    domain = runner.domain
    if domain.spec.has_own_agents or domain.environment or domain.spec.reset:
        return True
    return any(not entry.by_model for entry in run.tape)


def spread_steps(run: Run) -> list[int]:
    """A few model steps. The last is among them, since by then the run has made all of its state."""
    sites = run.model_steps
    count = min(len(sites), STEPS_OF_A_RUN)
    return [sites[(number + 1) * len(sites) // count - 1] for number in range(count)]


async def check_fork(runner: TaskRunner, run: Run, step: int) -> Check:
    """Raises RunError if the machine fails. Calls no model."""
    task_id, matcher = runner.task.id, runner.domain.matcher
    tries: list[dict[_Difference, str]] = []
    for number in range(TRIES):
        again = await _follow(runner, run, step, number)
        # Every replay from here would end in that error too, so none can count.
        if again.error == "divergence" or (again.error and len(again.tape) <= step):
            return Check(task_id, "fork", "unknown", f"The run cannot be forked: {again.feedback}")
        tries.append(_differences(run, again, matcher))
        if not tries[0]:
            return Check(task_id, "fork", "passed")
    lasting = [text for difference, text in tries[0].items() if all(difference in each for each in tries)]
    changed = [each[_VERDICT] for each in tries if _VERDICT in each]
    if not lasting and 2 * len(changed) >= TRIES and await _steady_from_the_start(runner, run):
        lasting = changed
    if not lasting:
        return Check(task_id, "fork", "passed")
    cause = f"Forked at step {step} and given its own replies, a run went otherwise: {lasting[0]}."
    return Check(task_id, "fork", "failed", cause, _REMEDY)


async def check_overlay(runner: TaskRunner, run: Run, plain: Domain) -> Check:
    """An overlay cannot rename a folder of its image, and a command may hide that error."""
    step = _first_step(run)
    copied = await check_fork(replace(runner, domain=plain), run, step)
    if copied.result == "failed" and (await check_fork(runner, run, step)).result == "passed":
        cause = f"The overlay changed what the commands did. On a plain copy of the files: {copied.detail}"
        return Check(runner.task.id, "fork", "failed", cause, "Set `overlay: false` on the environment.")
    return Check(runner.task.id, "fork", "passed")


def _first_step(run: Run) -> int:
    return next(step for step, entry in enumerate(run.tape) if entry.request)


async def _follow(runner: TaskRunner, run: Run, step: int, number: int) -> Run:
    again = await runner.follow_tape(digest(run.id, "fork control", step, number), run, step)
    if again.error in ("sandbox", "timeout", "budget"):
        raise RunError(again.error, again.feedback)
    return again


async def _steady_from_the_start(runner: TaskRunner, run: Run) -> bool:
    """If it is, the verdict varies only after a restore, and neither a tool nor the grader is the cause."""
    first = _first_step(run)
    for number in range(TRIES):
        if (await _follow(runner, run, first, TRIES + number)).outcome != run.outcome:
            return False
    return True


def _differences(run: Run, again: Run, matcher: Matcher) -> dict[_Difference, str]:
    """Each with a phrase for the user. Steps are compared by speaker, since calls may overlap."""
    found: dict[_Difference, str] = {}
    taped, live = _by_speaker(run), _by_speaker(again)
    for agent in taped | live:
        for turn, (old, new) in enumerate(zip_longest(taped.get(agent, []), live.get(agent, []))):
            where = f"{agent} {turn}"
            if old is None or new is None:
                counts = f"{len(live.get(agent, []))} times, and not {len(taped.get(agent, []))}"
                found[_Difference(where, frozenset())] = f"{agent} acted {counts}"
                break
            before, after = _seen(old), _seen(new)
            if before == after:
                continue
            before, after = matcher.masked(before), matcher.masked(after)
            if words := _words(before) ^ _words(after):
                verb = "read" if old.by_model else "said"
                text = f"{agent} {verb} {_around(after, words)!r} in place of {_around(before, words)!r}"
                found[_Difference(where, words)] = text
    if again.outcome != run.outcome:
        said = " ".join(matcher.masked(again.feedback).split())[-_QUOTED:].rstrip(".")
        found[_VERDICT] = f"its {run.outcome} became {'an' if again.error else 'a'} {again.outcome}"
        if said:
            found[_VERDICT] += f" ({said})"
    return found


def _by_speaker(run: Run) -> dict[str, list[Entry]]:
    """Tools come first, so that a difference is told where it began."""
    found: dict[str, list[Entry]] = {}
    for entry in sorted(run.tape, key=lambda entry: entry.by_model):
        found.setdefault(entry.agent, []).append(entry)
    return found


def _seen(entry: Entry) -> str:
    """A tool's result, or the newest message that an agent read. A system may put a result there itself."""
    if entry.by_model and entry.request and entry.request.messages:
        return entry.request.messages[-1].text
    return entry.action.text


def _words(text: str) -> frozenset[str]:
    words = _WORD.findall(text)
    kept = {word for word in words if not any(map(str.isdigit, word)) and not _CALENDAR.fullmatch(word)}
    if len(words) <= _SHORT_RESULT:
        kept |= {word for word in words if word.isdecimal()}
    return frozenset(kept)


def _around(text: str, words: frozenset[str]) -> str:
    first = next((found.start() for found in _WORD.finditer(text) if found[0] in words), 0)
    start = max(first - _QUOTED // 4, 0)
    return text[start : start + _QUOTED]
