"""The hidden tests of a code task."""

import ast
import warnings
from textwrap import dedent

import orjson

from misstep.reading.rows import RowProblem

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Pass)


def hidden_tests(tests: str, setup: str = "", **more: str) -> str:
    return orjson.dumps({"setup": setup, "tests": tests, **more}).decode()


def runnable(lines: list[str]) -> str:
    """Join a user's tests. Tests that can never fail, or never pass, would make every label wrong."""
    source = _joined(lines)
    if not source:
        raise RowProblem("the tests are missing. Fill them in, or remove the row.")
    statements = _parsed(source)
    listed = _listed(statements)
    if listed is not None:
        return runnable(listed)
    if not any(map(_can_fail, statements)):
        raise RowProblem(
            "the tests never check anything. Use assert, and call any test function they define."
        )
    return source


def _joined(lines: list[str]) -> str:
    return dedent("\n".join(lines).replace("\r\n", "\n")).strip()


def _parsed(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except SyntaxError as error:
        raise RowProblem(f"the tests are not Python: {error.msg} in their line {error.lineno}.") from None
    except (RecursionError, MemoryError):
        raise RowProblem("the tests are nested too deeply for Python. Simplify them.") from None


def _listed(statements: list[ast.stmt]) -> list[str] | None:
    """The lines of a list that was saved into one cell, as `["assert ...", "assert ..."]`."""
    match statements:
        case [ast.Expr(ast.List(items))]:
            lines = [
                each.value for each in items if isinstance(each, ast.Constant) and isinstance(each.value, str)
            ]
            return lines if len(lines) == len(items) else None
    return None


def _can_fail(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call)
    return not isinstance(statement, _DEFINITIONS)
