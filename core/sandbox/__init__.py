"""Runs model-written Python in bubblewrap. `guest` holds the programs that run inside."""

from misstep.sandbox.jobs import Verdict, check_sandbox, run_examples, run_python, run_tests
from misstep.sandbox.limits import Limits
from misstep.sandbox.running import Result

__all__ = ["Limits", "Result", "Verdict", "check_sandbox", "run_examples", "run_python", "run_tests"]
