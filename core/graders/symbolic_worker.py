"""A process that compares expressions with math-verify: a JSON line in, a JSON line out.

SymPy can spend for ever inside one C call, and only the end of its process stops that.
"""

import json
import logging
import re
import resource
import signal
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

_MEMORY = 2 * 2**30
_OR = re.compile(r",? ?(?:\\(?:text\w*|mbox) ?\{ ?or ?\}|\bor\b|\\lor\b|\\vee\b)")


def _small_and_apart(gold: Any, given: Any) -> bool:
    """math-verify rounds to a fixed number of places, and so takes all very small values for equal."""
    gold, given = (getattr(each, "rhs", each) for each in (gold, given))
    with suppress(AttributeError, TypeError):
        if gold.is_number and given.is_number:
            return bool(0 < abs(gold.evalf(30)) < 1e-2 and abs((given / gold).evalf(30) - 1) > 1e-4)
        if len(gold.args) == len(given.args) and not gold.is_Add and not gold.is_Mul:
            return any(map(_small_and_apart, gold.args, given.args))
    return False


def _is_solved(relation: Any) -> bool:
    """Whether it only compares one variable with numbers. `x^2 < 9` may be the question itself."""
    from sympy import Abs, And, Rel

    if isinstance(relation, And):
        return len(relation.free_symbols) == 1 and all(map(_is_solved, relation.args))
    if not isinstance(relation, Rel) or relation.is_Equality or len(relation.free_symbols) != 1:
        return False
    (variable,) = relation.free_symbols
    return [side for side in relation.args if not side.is_number] in ([variable], [Abs(variable)])


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.disable()
    from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify
    from sympy import Set, Union

    latex = [LatexExtractionConfig(boxed_match_priority=0)]

    def as_intervals(text: str, parsed: list[Any]) -> Any:
        """None unless the text is inequalities. math-verify itself reads "or" as "and"."""
        cases = [parsed]
        if text.startswith("\\boxed{") and _OR.search(text):
            parts = _OR.split(text.removeprefix("\\boxed{").removesuffix("}"))
            cases = [parse(f"\\boxed{{{part}}}", latex, parsing_timeout=0) for part in parts]
        with suppress(NotImplementedError, TypeError, ValueError, AttributeError):
            if all(case and _is_solved(case[0]) for case in cases):
                return Union(*(case[0].as_set() for case in cases))
        return None

    def same(gold: str, given: str, bare: bool = True) -> bool:
        # Where a whole expression does not parse, a number from inside it must not stand for it.
        wanted = parse(gold, latex, parsing_timeout=0)
        found = parse(given, latex if bare else [*latex, ExprExtractionConfig()], parsing_timeout=0)
        gold_set, given_set = as_intervals(gold, wanted), as_intervals(given, found)
        if given_set is not None and wanted and isinstance(wanted[0], Set):
            found = [given_set]
        elif gold_set is not None and found and isinstance(found[0], Set):
            wanted = [gold_set]
        return bool(verify(wanted, found, timeout_seconds=None)) and not _small_and_apart(wanted[0], found[0])

    # The parser builds its tables on first use, which no answer should be charged for.
    same(r"$\frac{x}{2}$", "$0.5 x$")
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    for line in sys.stdin:
        gold, given, bare, seconds = json.loads(line)
        # This timer counts CPU time, and its signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        with redirect_stdout(sys.stderr):
            verdict = same(gold, given, bare)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main()
