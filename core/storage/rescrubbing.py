"""Checks stored work against secrets and rules that were not known when it was made."""

from pathlib import Path

import pyarrow as pa

from misstep.records.compression import unpacked
from misstep.records.scrub import Scrubber
from misstep.storage.files import explained_writes
from misstep.storage.mirror import changing
from misstep.storage.tables import read_rows, strings_in


def drop_leaky_labels(out: Path, scrub: Scrubber) -> None:
    """The next build makes those labels again, with no model call."""
    for receipt in out.glob("partitions/*/*/labels/receipt.json"):
        if any(_needs_scrubbing(file, scrub) for file in receipt.parent.glob("*.parquet")):
            with changing(out, receipt), explained_writes(receipt):
                receipt.unlink()


def release_leaks(release: Path, scrub: Scrubber) -> bool:
    if any(_needs_scrubbing(file, scrub) for file in release.glob("data/*/*.parquet")):
        return True
    texts = [file.read_text("utf-8", "replace") for file in release.glob("manifest.json")]
    return any(scrub(text) != text for text in texts)


def _needs_scrubbing(file: Path, scrub: Scrubber) -> bool:
    """A damaged file is made again anyway."""
    try:
        if file.parent.name == "snapshots":
            return any(scrub.finds_private(unpacked(row["data"])) for row in read_rows(file, ["data"]))
        return any(scrub(text) != text for texts in strings_in(file) for text in texts.to_pylist())
    except (OSError, pa.ArrowInvalid):
        return False
