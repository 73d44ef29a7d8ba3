"""Runs a Great Expectations suite on Arrow data."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from misstep.models.telemetry import turn_off_telemetry

BATCH_ROWS = 200_000
Rule = tuple[str, dict[str, Any]]
"""The name of an expectation class, and its arguments. Inert, so that the library loads only when needed."""


@cache
def _library() -> tuple[Any, Any]:
    turn_off_telemetry()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig

    logging.getLogger("great_expectations").setLevel(logging.ERROR)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("misstep").add_dataframe_asset("rows")
    return gx, asset.add_batch_definition_whole_dataframe("batch")


def columns_read(rules: Sequence[Rule]) -> set[str]:
    return {value for _, given in rules for key, value in given.items() if key.startswith("column")}


def flat(table: pa.Table, rules: Sequence[Rule]) -> pa.Table:
    """The columns that the rules read. The library reads pandas, so a list stands as its length."""
    columns = {name: table[name] for name in columns_read(rules)}
    return pa.table(
        {n: pc.list_value_length(c) if pa.types.is_list(c.type) else c for n, c in columns.items()}
    )


def batched(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables, since a suite costs about as much on a few rows as on many."""
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += table.num_rows
        if rows >= BATCH_ROWS:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)


def unmet(name: str, rules: Sequence[Rule], batches: Iterable[pa.Table]) -> list[str]:
    """A line for each expectation that some batch fails."""
    gx, definition = _library()
    problems: dict[str, str] = {}
    for batch in (batch for batch in batches if batch.num_rows):
        suite = gx.ExpectationSuite(name, [getattr(gx.expectations, kind)(**given) for kind, given in rules])
        frame = flat(batch, rules).to_pandas()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            rows = definition.get_batch({"dataframe": frame})
            # A bare verdict takes far fewer metrics than one with examples.
            if rows.validate(suite, result_format="BOOLEAN_ONLY").success:
                continue
            results = rows.validate(suite).results
        for result in (result for result in results if not result.success):
            config = result.expectation_config
            column = config.kwargs.get("column") or config.kwargs.get("column_A")
            count = result.result.get("unexpected_count")
            seen = result.result.get("partial_unexpected_list", [])
            what = f"{name}.{column} fails {config.type}"
            problems.setdefault(what, f"{what} in {count} rows, such as {str(seen[:2])[:100]}")
    return list(problems.values())
