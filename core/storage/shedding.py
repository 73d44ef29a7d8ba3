"""Drops the transcripts from a partition's labels once a release has them, and brings them back on demand.

They are made from the other stages' tables, with no model call.
"""

import pyarrow as pa

from misstep.labelling.project import Partition
from misstep.records.rows import LABEL_TABLES
from misstep.records.schemas import PARTITION_VERSION
from misstep.records.scrub import Scrubber
from misstep.storage.drafts import draft_labels
from misstep.storage.files import explained_writes, sha256_of
from misstep.storage.mirror import changing
from misstep.storage.partitions import Receipt, Shed, Store
from misstep.storage.tables import read_rows, row_groups, writing

_DROPPED = ("mistakes", "tapes", "replays", "branches")


def label_bytes(store: Store, partition: Partition, receipt: Receipt) -> int:
    """The size of the labels' tables as they were landed."""
    if receipt.shed:
        return receipt.shed.bytes
    return sum(store.path(partition, "labels", table).stat().st_size for table in receipt.files)


def shed(store: Store, partition: Partition, receipt: Receipt) -> None:
    """The runs keep their labels, and have no steps."""
    before = Shed(content=receipt.content, bytes=label_bytes(store, partition, receipt))
    runs, schema = store.path(partition, "labels", "runs"), LABEL_TABLES["runs"]
    at, steps = schema.get_field_index("steps"), schema.field("steps")
    with changing(store.out, runs.parent), explained_writes(runs.parent):
        with writing(runs, schema, PARTITION_VERSION) as writer:
            for group in row_groups(runs, [name for name in schema.names if name != "steps"]):
                no_steps = pa.repeat(pa.scalar([], steps.type), len(group))
                writer.add_table(group.add_column(at, steps, no_steps))
        files = {name: sha for name, sha in receipt.files.items() if name not in _DROPPED}
        files["runs"] = sha256_of(runs)
        store.write_receipt(partition, "labels", receipt.model_copy(update={"files": files, "shed": before}))
        for name in _DROPPED:
            store.path(partition, "labels", name).unlink()


def restore(store: Store, partition: Partition, scrub: Scrubber) -> None:
    """A secret that was learnt meanwhile is hidden too, so the labels' content may change."""
    rows = read_rows(store.path(partition, "labels", "runs"), ["dagster_run_id"])
    run_id = next((row["dagster_run_id"] for row in rows), "")
    store.land(partition, "labels", draft_labels(store, partition, scrub, run_id))
