"""Exact arithmetic on fractions. Nothing is evaluated as Python, and every value is bounded."""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from typing import Any

from misstep.tools.functions import tool_of

_MAX_LENGTH = 500
_MAX_BITS = 1000
_HINT = "write only numbers and + - * / ^ ( ), as in (3 + 4) * 2."
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"[$€£\"'`]", ""),
    (r"=\s*[-\d.,/?\s]*[A-Za-z .]*$|\?\s*$", ""),
    (r"(?<![\d.])\d{1,3}(?:,\d{3})+(?!\d)", lambda match: match[0].replace(",", "")),
    (r"(?<=[\d)%])\s*[xX]\s*(?=[-\d(.])|[\u00d7\u00b7]", "*"),
    (r"\u00f7", "/"),
    (r"[\u2212\u2013]", "-"),
    (r"\^", "**"),
    (r"([\d.]+)%\s*of\b", r"(\1/100)*"),
    (r"([\d.]+)%(?!\s*[\d(.])", r"(\1/100)"),
    (r"(?<![\w.])0+(?=\d)", ""),
    (r"(?<=[\d)])\s*\(", "*("),
    (r"\s+", " "),
]


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1:
        if base < 0:
            raise ValueError("the result is not a real number.")
        return Fraction(math.pow(base, exponent))
    if (_bits(base) - 1) * abs(exponent) > _MAX_BITS:
        return Fraction(math.pow(base, exponent))
    return base**exponent.numerator


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "max": max,
    "min": min,
    "round": lambda value, digits=0: round(value, max(-20, min(20, int(digits)))),
    "sqrt": lambda value: _power(value, Fraction(1, 2)),
}


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _evaluate(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            value = Fraction(str(number)) if math.isfinite(number) else Fraction(number)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = Fraction(_OPERATORS[type(op)](_evaluate(left), _evaluate(right)))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = Fraction(_FUNCTIONS[name](*[_evaluate(argument) for argument in arguments]))
        case _:
            raise ValueError(_HINT)
    if abs(value) >= 2**_MAX_BITS:
        raise OverflowError
    if _bits(value) <= _MAX_BITS:
        return value
    return Fraction(float(value))


def _plain(value: Fraction) -> str:
    whole_digits = len(str(abs(int(value))))
    context = Context(prec=max(10, whole_digits + 4))
    return f"{context.divide(value.numerator, value.denominator).normalize(context):f}"


def calculate(expression: str) -> str:
    """The value as a plain number. Raises ValueError with a message for the agent."""
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"the expression is longer than {_MAX_LENGTH} characters.")
    for pattern, replacement in _REWRITES:
        expression = re.sub(pattern, replacement, expression)
    # Checked first because Python's parser prints warnings about some text, such as "1if".
    if not re.fullmatch(
        rf"(?:[-+*/%(),. 0-9]|(?<=[\d.])[eE](?=[-+]?\d)|{'|'.join(_FUNCTIONS)})+", expression
    ):
        raise ValueError(_HINT)
    try:
        return _plain(_evaluate(ast.parse(expression.strip(), mode="eval").body))
    except ZeroDivisionError:
        raise ValueError("division by zero.") from None
    except OverflowError:
        raise ValueError("the result is too large.") from None
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(_HINT) from None


async def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (3 + 4) * 2."""
    return calculate(expression)


CALCULATOR = tool_of(calculator)
