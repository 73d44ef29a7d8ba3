"""`misstep status`."""

from typing import Any

from misstep.pipelines.cli.options import (
    DEFAULT_OUT,
    JsonOption,
    OutOption,
    RecipeArgument,
    counted,
    one_line,
    print_result,
)


def status(recipe: RecipeArgument = None, out: OutOption = DEFAULT_OUT, as_json: JsonOption = False) -> None:
    """Say what is built, stale, failed and spent, and what the next build would do. It changes nothing."""
    from misstep.execution.build import Build
    from misstep.pipelines.projects import load_folder_project
    from misstep.pipelines.status import status_of

    found = status_of(Build(load_folder_project(recipe, out), out))
    print_result(found, _lines(found), as_json)


def _lines(found: dict[str, Any]) -> list[str]:
    lines = []
    for domain, states in found["domains"].items():
        lines.append(
            f"{domain}: " + ", ".join(f"{len(batches)} {state}" for state, batches in states.items())
        )
        lines += [
            f"  {state}: {one_line(', '.join(batches))}"
            for state, batches in states.items()
            if state != "built"
        ]
    spent = found["spent"]
    money = f", costing {spent['money']:,.2f}" if spent["money"] else ""
    tokens = spent["prompt_tokens"] + spent["completion_tokens"]
    cost = f"Spent: {spent['calls']:,.0f} calls and {tokens:,.0f} tokens{money}."
    if found["budget_spent"]:
        cost += " The budget is spent."
    return [
        *lines,
        f"Latest release: {found['release'] or 'none'}",
        cost,
        _next_build(found),
    ]


def _next_build(found: dict[str, Any]) -> str:
    if found["to_choose"]:
        return f"The next build would stop, and say:\n\n{found['to_choose']}"
    if found["migration_due"]:
        return (
            "The next build would migrate the folder, with no model call, and then do any work that is left."
        )
    work = []
    if found["next"]:
        work.append(f"work on {counted(len(found['next']), 'partition')}")
    if found["release_due"]:
        work.append("write or publish a release")
    return f"The next build would {', and '.join(work) or 'do nothing'}."
