"""Runs a Great Expectations suite on Arrow data."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from misstep.validators.suite_process import Rule, judge

BATCH_ROWS = 200_000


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
    problems: dict[str, str] = {}
    for batch in batches:
        if batch.num_rows:
            problems = judge(name, rules, flat(batch, rules)) | problems
    return [f"{what} {where}" for what, where in problems.items()]
