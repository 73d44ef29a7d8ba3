"""The program in which Great Expectations judges the suites. `suite_process.py` starts it and asks it.

Nothing else runs in this process, so it may load the library without the parts that the suites never use.
"""

import copy
import gc
import logging
import os
import pickle
import sys
import warnings
from importlib import import_module
from types import ModuleType
from typing import Any

_OPTIONAL = ("azure", "boto3", "botocore", "docstring_parser", "google", "IPython", "pyspark", "sqlalchemy")
"""The library works without each of these, and imports those that it finds."""
_SELDOM_USED = ("altair", "jsonschema", "mistune", "scipy.stats")
"""The library imports these for its charts, its pages and other kinds of expectation."""


class Runner:
    def __init__(self) -> None:
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

        self._gx: Any = gx
        context = self._gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("misstep").add_dataframe_asset("rows")
        self._definition = asset.add_batch_definition_whole_dataframe("batch")

    def unmet(self, name: str, rules: list[tuple[str, dict[str, Any]]], table: Any) -> dict[str, str]:
        """For each expectation that the Arrow table fails, the rows in which it does."""
        expectations = [getattr(self._gx.expectations, kind)(**given) for kind, given in rules]
        suite = self._gx.ExpectationSuite(name, expectations)
        rows = self._definition.get_batch({"dataframe": table.to_pandas()})
        # A bare verdict takes far fewer metrics than one with examples.
        if rows.validate(suite, result_format="BOOLEAN_ONLY").success:
            return {}
        problems: dict[str, str] = {}
        for result in rows.validate(suite).results:
            if result.success:
                continue
            config = result.expectation_config
            column = config.kwargs.get("column") or config.kwargs.get("column_A")
            count = result.result.get("unexpected_count")
            seen = result.result.get("partial_unexpected_list", [])
            what = f"{name}.{column} fails {config.type}"
            problems.setdefault(what, f"in {count} rows, such as {str(seen[:2])[:100]}")
        return problems


class _Deferred(ModuleType):
    """Stands for a module, and imports it when one of its names is first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def _copy_field(field: Any, memo: dict[int, Any]) -> Any:
    """Copies only the parts of a Pydantic field that a subclass changes in place.

    Pydantic copies every inherited field with its types, which is a third of the library's own import.
    """
    twin = copy.copy(field)
    twin.field_info = copy.copy(field.field_info)
    twin.field_info.extra = dict(field.field_info.extra)
    twin.class_validators = dict(field.class_validators)
    twin.sub_fields = copy.deepcopy(field.sub_fields, memo)
    return twin


def _lean_runner() -> Runner:
    gc.disable()
    for name in _OPTIONAL:
        sys.modules[name] = None  # type: ignore[assignment]
    for name in _SELDOM_USED:
        sys.modules[name] = _Deferred(name)
    import_module("pydantic.v1.fields").ModelField.__deepcopy__ = _copy_field
    runner = Runner()
    gc.freeze()
    gc.enable()
    return runner


def _serve() -> None:
    """Answers until standard input closes, which it does however the parent ends."""
    # The parent's path comes last, since it may begin with a user's folder that has a `secrets.py`.
    sys.path += sys.argv[1:]
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    runner = _lean_runner()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(runner.unmet(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
