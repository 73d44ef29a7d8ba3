"""Loads a solution and answers the tests' calls. Nothing here is trusted: the solution can rewrite it all."""

from contextlib import suppress
from typing import Any

from .channel import EVERYTHING, Channel, Gone
from .programs import CODE, describe, new_namespace, program_in


def run(job: dict[str, Any]) -> None:
    namespace = new_namespace("solution")

    def load(names: list[str]) -> dict[str, Any] | str:
        """The objects of those names, or why the code does not load."""
        try:
            exec(compile(job["setup"], "<setup>", "exec"), namespace)
            program = program_in(job["code"], stub=job["setup"], definitions_only=True)
            exec(compile(program, CODE, "exec"), namespace)
        except BaseException as error:
            return describe(error)
        return {name: namespace[name] for name in names if name in namespace}

    with suppress(Gone):
        Channel(job["pipes"], {**EVERYTHING, "load": load}, lambda value: None).serve()
