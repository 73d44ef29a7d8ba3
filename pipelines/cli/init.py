"""`misstep init`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from misstep.records.errors import InputError
from misstep.storage.files import write_text

_PIPELINES = Path(__file__).parents[1]
_STARTER_FILES = ["my_code.py", "recipe.yaml", "tasks.csv"]


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write the project.")] = Path(),
    url: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server, instead of the CPU.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model's name.")] = None,
    terminal: Annotated[
        bool, typer.Option("--terminal", help="A terminal agent and small repair tasks, instead.")
    ] = False,
) -> None:
    """Write a small, commented project that runs: a recipe, tasks, and a module for your own code."""
    from jinja2 import Environment, FileSystemLoader

    if url and not model:
        raise InputError("With --url, say which of the server's models to use: --model NAME.")
    # A JSON string is a YAML string, whatever it holds.
    templates = Environment(
        loader=FileSystemLoader(_PIPELINES), trim_blocks=True, keep_trailing_newline=True, finalize=json.dumps
    )
    starter, names = "starter", _STARTER_FILES
    if terminal:
        starter, names = "starter_terminal", ["recipe.yaml"]
    files = {
        name: templates.get_template(f"{starter}/{name}.jinja").render(url=url, model=model) for name in names
    }
    if terminal:
        files |= _repair_tasks()
    entries = list(dict.fromkeys(name.partition("/")[0] for name in files))
    for name in entries:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists, and nothing was written. Choose another folder.")
    for name, text in files.items():
        write_text(folder / name, text)
    recipe = shlex.quote(str(folder / "recipe.yaml"))
    print(f"Wrote {', '.join(entries)} in {folder}. Next:\n  misstep plan {recipe}\n  misstep build {recipe}")


def _repair_tasks() -> dict[str, str]:
    """The text of each file of the bundled Harbor folders, by its path in the project."""
    import yaml

    bundled = yaml.safe_load((_PIPELINES / "starter_terminal" / "tasks.yaml").read_text(encoding="utf-8"))
    files: dict[str, str] = {}
    for name, task in bundled["tasks"].items():
        own = {
            "instruction.md": task["instruction"],
            "tests/check.sh": task["check"],
            "solution/solve.sh": f"#!/bin/bash\nset -e\ncd /app\n{task['solution']}",
        } | {f"environment/files/{path}": text for path, text in task["files"].items()}
        files |= {f"tasks/{name}/{path}": text for path, text in (bundled["common"] | own).items()}
    return files
