"""Finds the program in a reply, and words its errors. Even parsing model-written code is done inside."""

import ast
import importlib
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

CODE = "<code>"
_FENCE = re.compile(r"```+(?:[ \t]*([\w+-]*)[ \t]*\n|(?:python3?|py)[ \t]+)?(.*?)(?:```|\Z)", re.DOTALL)
_DEFINITION = re.compile(r"^(?:(?:async )?def \w+\(|class \w+[(:]|import \w|from [\w.]+ import |@\w)", re.M)


def program_in(reply: str, *, stub: str = "", definitions_only: bool = False) -> str:
    """The reply's code, fenced or bare. A function's body alone continues `stub`. Raises SyntaxError."""
    warnings.simplefilter("ignore")
    reply = reply.replace("\r\n", "\n")
    if _compiles(reply) and not re.match(r"\s*answer:", reply, re.IGNORECASE):
        return reply
    fenced = _fenced_python(reply)
    blocks = fenced or [re.sub(r"(?i)\A\s*(?:final )?answer:(?: *\n| *)", "", reply)]
    if definitions_only:
        # Other blocks show how to call the code, or what it prints.
        blocks = [block for block in blocks if _DEFINITION.search(textwrap.dedent(block))] or blocks[:1]
    programs = [next(filter(_compiles, _readings(block, stub, not fenced)), None) for block in blocks]
    if programs[-1] is None and (definitions_only or not any(programs)):
        compile(textwrap.dedent(blocks[-1]), CODE, "exec")
    return "\n".join(filter(None, programs))


def _fenced_python(reply: str) -> list[str]:
    return [code for tag, code in _FENCE.findall(reply) if re.fullmatch(r"(?i:py\w*)?", tag) and code.strip()]


def _readings(block: str, stub: str, among_prose: bool) -> Iterator[str]:
    yield textwrap.dedent(block)
    if stub:
        yield f"{stub}\n{block}"
    if among_prose and (first := _DEFINITION.search(block)):
        code = block[first.start() :]
        yield code
        prose = re.search(r"\n\n[A-Z][a-z]*[,:]? [a-z`]", code)
        if prose:
            yield code[: prose.start()]


def _compiles(source: str) -> bool:
    try:
        compile(source, CODE, "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def new_namespace(name: str) -> dict[str, Any]:
    """The globals of a real module, which dataclasses and pickle look for."""
    sys.modules[name] = ModuleType(name)
    return vars(sys.modules[name])


def modules_used(tree: ast.AST) -> dict[str, ModuleType]:
    """Standard modules that tests use without importing them, as in `math.isclose(...)`."""
    owners = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    names = {owner.id for owner in owners if isinstance(owner, ast.Name)} - names_bound(tree)
    return {name: importlib.import_module(name) for name in sorted(names & sys.stdlib_module_names)}


def names_bound(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.AsyncFunctionDef(name) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
    return names


def line_of(error: BaseException, filename: str) -> int | None:
    """The innermost line of that file which the error passed through."""
    line = None
    if isinstance(error, SyntaxError) and error.filename == filename:
        line = error.lineno
    frame = error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == filename:
            line = frame.tb_lineno
        frame = frame.tb_next
    return line


def describe(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    line = line_of(error, CODE)
    text = type(error).__name__
    if message:
        text += f": {clip(message)}"
    if line:
        text += f" (line {line})"
    return text


def clip(text: str, length: int = 200) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
