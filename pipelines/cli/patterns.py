"""`misstep patterns`."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from misstep.pipelines.cli.options import JsonOption, ReleaseArgument, counted, one_line
from misstep.records.errors import InputError

if TYPE_CHECKING:
    from misstep.analysis.patterns.patterns import Pattern
    from misstep.analysis.patterns.tasks import FailingTask

_UNPROVEN = {"consensus": "by judges", "source": "by the imported set", "review": "in review"}


def patterns(
    release: ReleaseArgument,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its model adds names and summaries.")
    ] = None,
    injected: Annotated[bool, typer.Option("--injected", help="List those of injections instead.")] = False,
    tasks: Annotated[bool, typer.Option("--tasks", help="List only the tasks that always fail.")] = False,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many the text shows.")] = 8,
    as_json: JsonOption = False,
) -> None:
    """Group a release's failures by what went wrong at the decisive step, largest first."""
    from misstep.analysis.patterns.patterns import patterns_of
    from misstep.analysis.patterns.tasks import always_failing
    from misstep.release.release import Release

    if tasks and (injected or recipe):
        raise InputError("--tasks lists no pattern, so it does not go with --injected or --recipe.")
    opened = Release.open(release)
    with opened.reading() as connection:
        every, failing = [] if tasks else patterns_of(opened, connection), always_failing(connection)
    found = [each for each in every if each.injected == injected]
    first = every.index(found[0]) + 1 if found else 1
    if recipe and found:
        found = _named(found, recipe)
    if as_json:
        print(json.dumps([*map(asdict, failing)] if tasks else [*map(asdict, found)]))
        return
    if not tasks:
        print("\n".join(_pattern_lines(found, injected, first, top)))
    if not injected and (failing or tasks):
        print("\n".join(_task_lines(failing, len(failing) if tasks else top)))
    if others := 0 if injected else sum(each.count for each in every if each.injected):
        print(f"\n{others:,} injected failures are kept apart: see --injected.")
    if found and found[0].evidence == "replay":
        print(f"\nAfter a change: misstep retest {shlex.quote(str(release))} --recipe NEW")


def _named(found: Sequence["Pattern"], recipe: Path) -> list["Pattern"]:
    from misstep.analysis.patterns.naming import MOST_NAMED, with_names
    from misstep.pipelines.cli.display import Display
    from misstep.pipelines.projects import recipe_file
    from misstep.recipe.load import load_recipe

    file = recipe_file(recipe)
    with Display("patterns") as display:
        named = with_names(found, load_recipe(file), file.resolve().parent, display.progress)
        if left := sum(each.named_by is None for each in named[:MOST_NAMED]):
            display.say(f"The model gave no usable name for {left} patterns, which keep their own.")
    return named


def _pattern_lines(found: Sequence["Pattern"], injected: bool, first: int, top: int) -> Iterator[str]:
    what = "injected failures, which show what the agents cannot recover from" if injected else "failures"
    if not found:
        yield f"The release has no labelled {'injected' if injected else 'natural or imported'} failure."
        return
    yield f"{counted(len(found), 'pattern')} in {sum(each.count for each in found):,} labelled {what}."
    for number, each in enumerate(found[:top], first):
        yield f"\n{number}. {one_line(each.name, 120)}  [{each.id}]"
        if each.named_by:
            yield f"   {one_line(each.summary or '', 400)}"
            yield f"   That is model-written. The group is: {one_line(each.description)}"
        tasks = f"{counted(each.tasks, 'task')} of {one_line(each.domain)}"
        size = f"   {counted(each.count, 'failure')} ({each.share:.0%}) in {tasks}."
        yield size + (
            f" Labelled {_UNPROVEN[each.evidence]}, not by replay." if each.evidence in _UNPROVEN else ""
        )
        if gain := each.gain:
            points = f"{100 * gain.estimate:.1f} points ({100 * gain.low:.1f} to {100 * gain.high:.1f})"
            yield f"   Without it, the success rate would rise by about {points}."
        yield f"   {one_line(each.advice, 200)}"
        for example in each.examples:
            yield f"   - {one_line(example.question)}"
            yield f"     step {example.step}: {one_line(example.faulty)}"
            if example.fixed is not None:
                yield f"     {'fixed':>{len(f'step {example.step}')}}: {one_line(example.fixed)}"
    if rest := found[top:]:
        count = sum(each.count for each in rest)
        yield f"\n{len(rest):,} smaller patterns hold {count:,} failures: see --top."


def _task_lines(failing: Sequence["FailingTask"], top: int) -> Iterator[str]:
    yield f"\n{counted(len(failing), 'task')} failed in every rollout."
    yield "One that no replay solved may be wrong itself."
    for task in failing[:top]:
        yield f"- {one_line(task.domain)}, task {one_line(task.task_id)}: {one_line(task.question)}"
        gold = f"; the gold answer is {one_line(task.gold_answer, 40)}" if task.gold_answer else ""
        yield (
            f"  {task.agreeing} of {task.rollouts} answered {one_line(task.commonest_answer, 40)!r}{gold}. "
            f"{task.replay_successes} of {task.replays} replays succeeded."
        )
    if failing[top:]:
        yield "See --tasks for all."
