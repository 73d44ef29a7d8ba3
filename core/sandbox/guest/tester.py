"""Runs the hidden tests against a solution in another sandbox, and prints the verdict."""

import ast
import builtins
import io
import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from .channel import CALLS, Channel, Gone, Remote
from .programs import clip, describe, line_of, modules_used, names_bound, new_namespace

_TESTS = "<tests>"


class Broken(BaseException):
    """The tests are at fault, not the solution."""


def run(job: dict[str, Any]) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            reason = _failure(job, Channel(job["pipes"], CALLS, _may_lend))
            verdict = ["failed", reason] if reason else ["passed", ""]
        except Broken as error:
            verdict = ["broken", str(error)]
    print("\n" + json.dumps(verdict))


def _may_lend(value: object) -> None:
    if not callable(value) and not isinstance(value, Iterator):
        raise Broken(f"the tests cannot pass a {type(value).__name__} of their own to the solution")


def _load(job: dict[str, Any]) -> tuple[ast.Module, ast.Module, dict[str, Any]]:
    """Parses the setup and the tests, and runs the setup and the tests' imports in a new namespace."""
    namespace = new_namespace("tests")
    try:
        setup, tests = ast.parse(job["setup"]), ast.parse(job["tests"])
        exec(compile(setup, "<setup>", "exec"), namespace)
        imports: list[ast.stmt] = [
            node for node in tests.body if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        exec(compile(ast.Module(imports, []), _TESTS, "exec"), namespace)
        namespace.update(modules_used(tests) | namespace)
    except Exception as error:
        raise Broken(f"the setup or the tests do not load: {describe(error)}") from error
    return setup, tests, namespace


def _failure(job: dict[str, Any], channel: Channel) -> str | None:
    setup, tests, namespace = _load(job)
    wanted = _wanted(setup, tests, namespace, job["required"])
    try:
        found = channel.ask("load", wanted)
        if isinstance(found, str):
            return f"The code does not load: {clip(found, 300)}"
        missing = [name for name in wanted if name not in found]
        if missing:
            return f"The code does not define {', '.join(missing)}."
        # Only the names asked for: the solution must not replace `abs` or `math` in the tests.
        namespace.update({name: found[name] for name in wanted})
        _run_tests(tests, namespace)
    except Broken:
        raise
    except BaseException as error:
        return _explain(error, job["tests"], tests)
    if channel.gone:
        return _explain(Gone(), job["tests"], tests)
    if not channel.calls and all(isinstance(found[name], Remote) for name in wanted):
        raise Broken("the tests never call the solution")
    return None


def _wanted(setup: ast.Module, tests: ast.Module, own: dict[str, Any], required: list[str]) -> list[str]:
    """The names that come from the solution. It also lends the setup's classes, so both sides share them."""
    used = {node.id for node in ast.walk(tests) if isinstance(node, ast.Name)} - names_bound(tests)
    classes = {node.name for node in setup.body if isinstance(node, ast.ClassDef)}
    return sorted({name for name in used if name in required or name not in own | vars(builtins)} | classes)


def _run_tests(tests: ast.Module, namespace: dict[str, Any]) -> None:
    """Run the module, then the test functions and unittest classes that it defines but does not call."""
    exec(compile(tests, _TESTS, "exec"), namespace)
    called = {ast.unparse(node.value).partition("(")[0] for node in tests.body if isinstance(node, ast.Expr)}
    unittest = sys.modules.get("unittest")
    for node in tests.body:
        match node:
            case ast.FunctionDef(name, ast.arguments(args=[])) if (
                name.startswith("test") and name not in called
            ):
                namespace[name]()
            case ast.ClassDef(name) if unittest and issubclass(namespace[name], unittest.TestCase):
                unittest.defaultTestLoader.loadTestsFromTestCase(namespace[name]).debug()


def _explain(error: BaseException, source: str, tests: ast.Module) -> str:
    line = line_of(error, _TESTS) or 0
    around = [
        node
        for node in ast.walk(tests)
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    test = ""
    if around:
        test = clip(" ".join((ast.get_source_segment(source, around[-1]) or "").split()), 400)
    return _failure_text(error, test)


def _failure_text(error: BaseException, test: str) -> str:
    if isinstance(error, Gone):
        ending = f": {test}" if test else "."
        return f"The solution ended before it answered{ending}"
    if not test:
        return f"Failed: {describe(error)}"
    if type(error) is AssertionError:
        return f"Failed: {test}"
    return f"Failed: {test} ({describe(error)})"
