"""`misstep compare`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from misstep.pipelines.cli.options import JsonOption, check_page, counted, one_line, print_result

if TYPE_CHECKING:
    from misstep.analysis.compare import Comparison, Rates

DEFAULT_PAGE = Path("compare.html")
_LISTED = 10


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A release, such as out/releases/v0001-...")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="A later one, such as out/latest.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = DEFAULT_PAGE,
    as_json: JsonOption = False,
) -> None:
    """Compare two releases: success rates on shared tasks, patterns, labels and cost."""
    from misstep.analysis import compare as comparing
    from misstep.release.release import Release
    from misstep.report.page import write_page

    releases = Release.open(old), Release.open(new)
    check_page(out, DEFAULT_PAGE, *(each.path for each in releases))
    found = comparing.compare(*releases)
    write_page("compare", out, found=found)
    print_result(asdict(found), _lines(found), as_json, out)


def _lines(found: "Comparison") -> Iterator[str]:
    old, new = found.old, found.new
    yield f"{one_line(old.name)} {one_line(old.release)} to {one_line(new.name)} {one_line(new.release)}"
    yield f"\nSuccess {_rates(found.success)}"
    if len(found.domains) > 1:
        for name, rates in found.domains.items():
            yield f"  {one_line(name)}: {_rates(rates)}"
    yield f"\nPatterns, in failed rollouts out of {old.shared_rollouts:,} and {new.shared_rollouts:,}:"
    for each in found.patterns[:_LISTED]:
        counts = f"{each.old:>5,} to {each.new:<5,}"
        yield f"  {each.change:<7}{counts} p = {each.p_value:<8.2g}{one_line(each.name)}"
    if rest := found.patterns[_LISTED:]:
        yield f"  and {len(rest):,} more"
    yield f"\n{len(found.labels):,} labels changed, of {found.shared_failures:,} failed runs in both."
    for label in found.labels[:_LISTED]:
        yield "  " + one_line(f"{label.run_id}: {label.old} to {label.new}", 200)
    yield "\nAll that each release's folder had spent:"
    for title, side in (("old", old), ("new", new)):
        money = f", costing {side.money:,.2f}" if side.money else ""
        yield (
            f"  {title}: {side.calls:,} calls and {side.tokens:,} tokens{money}. {side.labels:,} labels, "
            f"{side.unresolved:,} unresolved, {side.errors:,} rollouts in error."
        )
    yield from (f"\nNote: {one_line(note, 300)}" for note in found.notes)


def _rates(rates: "Rates") -> str:
    return (
        f"{rates.old:.0%} to {rates.new:.0%} on {rates.tasks:,} shared tasks: {100 * rates.difference:+.1f} "
        f"points (95% interval {100 * rates.low:+.1f} to {100 * rates.high:+.1f}). "
        f"{counted(rates.improved, 'task')} improved and {rates.worsened:,} got worse."
    )
