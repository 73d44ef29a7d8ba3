"""Tries code on the examples that an agent may see, and prints a short report. It decides no outcome."""

import ast
import io
import re
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any

from .programs import CODE, clip, describe, modules_used, new_namespace, program_in

_SHOWN = 3


def run(job: dict[str, Any]) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        report = _report(job["code"], job["examples"] or _doctests(job["question"]), job["question"])
    print(report.encode(errors="replace").decode())


def _report(code: str, examples: list[str], question: str) -> str:
    namespace = new_namespace("solution")
    given = ""
    with suppress(Exception):
        # The imports and helpers that the question supplies.
        given = program_in(question, definitions_only=True)
        exec(compile(given, "<question>", "exec"), namespace)
    try:
        exec(compile(program_in(code, stub=given, definitions_only=True), CODE, "exec"), namespace)
    except BaseException as error:
        return f"The code does not load: {describe(error)}"
    problems = [problem for example in examples if (problem := _problem(example, namespace))]
    total = max(len(problems), sum("assert" in example for example in examples))
    if not total:
        return "The code loads. There are no examples to run."
    return "\n".join([f"Passed {total - len(problems)} of {total} examples.", *problems[:_SHOWN]])


def _problem(example: str, namespace: dict[str, Any]) -> str | None:
    shown = f"Failed: {clip(example.strip())}"
    try:
        tree = ast.parse(example.strip())
        namespace.update(modules_used(tree) | namespace)
        match tree.body:
            case [ast.Assert(ast.Compare(left, [ast.Eq()], [right]))]:
                got, wanted = (eval(ast.unparse(side), namespace) for side in (left, right))
                return None if got == wanted else f"{shown} (got {clip(repr(got))})"
        exec(compile(tree, "<example>", "exec"), namespace)
    except AssertionError:
        return shown
    except BaseException as error:
        return f"{shown} ({describe(error)})"
    return None


def _doctests(question: str) -> list[str]:
    """As assert statements, so that "a" and 'a' are the same value."""
    if ">>>" not in question:
        return []
    import doctest

    try:
        found = doctest.DocTestParser().get_examples(
            re.sub(r"(\"\"\"|'''|```) *$", "\n", question, flags=re.M)
        )
    except ValueError:
        return []
    examples = []
    for example in found:
        with suppress(SyntaxError, ValueError):
            [statement] = ast.parse(example.source).body
            source = ast.unparse(statement)
            if isinstance(statement, ast.Expr) and example.want:
                examples.append(
                    f"assert {_operand(statement.value)} == {ast.literal_eval(example.want.strip())!r}"
                )
            elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Compare):
                examples.append(f"assert {source}")
            else:
                examples.append(source)
    return examples


def _operand(node: ast.expr) -> str:
    return ast.unparse(node) if isinstance(node, ast.Call | ast.Name) else f"({ast.unparse(node)})"
