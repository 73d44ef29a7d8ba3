"""The rows of a Parquet file, a few at a time."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from misstep.records.errors import InputError

MAGIC = b"PAR1"


def parquet_rows(
    file: BinaryIO, most_bytes: int, choose: Callable[[list[str]], list[str]] = list
) -> Iterator[dict[str, Any]]:
    """`choose` picks the columns. Raises ValueError for a damaged file, or a row group past the limit."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
        wanted = choose(table.schema_arrow.names)
        largest = max(_chunk_sizes(table.metadata, wanted), default=1)
        if largest > most_bytes:
            raise ValueError(
                f"a row group is larger than the limit of {most_bytes / 2**30:g} GiB once unpacked"
            )
        # A value that is stored once may fill every row, so a large chunk is read a few rows at a time.
        for batch in table.iter_batches(min(64, most_bytes // largest), columns=wanted, use_threads=False):
            columns = [_values(batch.column(name)) for name in wanted]
            yield from (dict(zip(wanted, row, strict=True)) for row in zip(*columns, strict=True))
    except InputError:
        raise
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise ValueError(str(error)) from error


def _chunk_sizes(metadata: Any, wanted: list[str]) -> list[int]:
    prefixes = tuple(f"{name}." for name in wanted)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    return [each.total_uncompressed_size for each in chunks if f"{each.path_in_schema}.".startswith(prefixes)]


def _values(column: Any) -> list[object]:
    import pyarrow as pa

    if pa.types.is_float32(column.type):
        # By way of text, or 0.1 would come out as 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())
