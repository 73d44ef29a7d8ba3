"""The `misstep` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
from importlib import import_module

import typer

from misstep.errors import MisstepError
from misstep.telemetry import turn_off_telemetry

app = typer.Typer(
    help="Build datasets of LLM agent failures, with labels confirmed by replay.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    *("init", "plan", "build", "backfill", "ui"),
    *("validate", "verify", "report", "query", "publish"),
    *("import_", "export", "score", "train", "diagnose"),
)
for _name in _COMMANDS:
    app.command(_name.rstrip("_"))(getattr(import_module(f"{__name__}.{_name}"), _name))


def main() -> None:
    turn_off_telemetry()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except MisstepError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
