"""Keeps Great Expectations in a process of its own.

It loads there beside the other work, and a program that uses the library itself keeps its own context.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from misstep.models.telemetry import turn_off_telemetry
from misstep.processes.guard import MARK
from misstep.records.errors import MisstepError

if TYPE_CHECKING:
    import pyarrow as pa

Rule = tuple[str, dict[str, Any]]
"""The name of an expectation class, and its arguments."""


class _Process:
    def __init__(self) -> None:
        turn_off_telemetry()
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        # With the mark it would be taken for one of Ray's processes.
        variables.pop(MARK, None)
        self._held = ExitStack()
        self._errors = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.child = self._held.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("suite_runner.py"), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=variables,
                start_new_session=True,
            )
        )
        atexit.register(self.close)

    def ask(self, question: object) -> dict[str, str]:
        assert self.child.stdin and self.child.stdout
        try:
            pickle.dump(question, self.child.stdin)
            self.child.stdin.flush()
            return dict(pickle.load(self.child.stdout))
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise MisstepError(f"Great Expectations ended before its verdict: {self._cause()}") from None

    def _cause(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        self._errors.seek(0)
        last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return last_line or f"its status was {self.child.returncode}."

    def close(self) -> None:
        self.child.kill()
        with suppress(BrokenPipeError):
            self._held.close()


_turn = threading.RLock()
_processes: dict[int, _Process] = {}
"""By the id of the process that started it, since a fork must not share its parent's pipes."""


def start() -> None:
    """Returns at once. Call it early, so that the library has loaded by the time of the first suite."""
    with _turn:
        process = _processes.get(os.getpid())
        if process is None or process.child.poll() is not None:
            _processes[os.getpid()] = _Process()


def judge(name: str, rules: Sequence[Rule], table: "pa.Table") -> dict[str, str]:
    """For each expectation that the table fails, the rows in which it does."""
    with _turn:
        start()
        process = _processes[os.getpid()]
        try:
            return process.ask((name, rules, table))
        except BaseException:
            # Its late answer would be taken for that of the next question.
            process.close()
            raise
