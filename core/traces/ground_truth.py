"""AgentRx keeps its labels in a file of their own. This finds them, and joins them to the runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from misstep.reading.files import as_text, unpacked
from misstep.traces.contents import records_in
from misstep.traces.documents import DAMAGE, Item
from misstep.traces.records import BadRecord
from misstep.traces.values import has, text_of


@dataclass
class _Entry:
    file: Path
    item: Item
    run: Any = None


class GroundTruth:
    def __init__(self, files: Sequence[Path]) -> None:
        self._entries: dict[str, list[_Entry]] = {}
        for file in filter(_may_hold_labels, files):
            for item in records_in(file):
                if _is_label(item.value):
                    key = text_of(item.value["trajectory_id"])
                    self._entries.setdefault(key, []).append(_Entry(file, item))

    def holds(self, file: Path, value: Any) -> bool:
        if not _is_label(value):
            return False
        entries = self._entries.get(text_of(value["trajectory_id"]), [])
        return any(entry.file == file for entry in entries)

    def label_of(self, key: str, run: Any, file: Path) -> dict[str, Any] | None:
        """Ids repeat between sets, so the label in the nearest folder is the run's."""
        entries = self._entries.get(key)
        if not entries:
            return None
        best = max(_nearness(entry.file, file) for entry in entries)
        nearest = [entry for entry in entries if _nearness(entry.file, file) == best]
        if any(entry.item.value != nearest[0].item.value for entry in nearest):
            raise BadRecord(f"different labels name the trajectory {key}; import each set by itself")
        if nearest[0].run not in (None, run):
            raise BadRecord(f"the label of trajectory {key} already belongs to another run with this id")
        for entry in nearest:
            entry.run = run
        label: dict[str, Any] = nearest[0].item.value
        return label

    def unused(self) -> Iterator[tuple[Path, Item]]:
        for key, entries in self._entries.items():
            problem = f"it labels the trajectory {key}, which is not among the files given"
            for entry in entries:
                if entry.run is None:
                    yield entry.file, Item(entry.item.place, entry.item.value, problem)


def _is_label(value: Any) -> bool:
    return has(value, "trajectory_id", "failures")


def _may_hold_labels(file: Path) -> bool:
    """A look at the start saves parsing every file twice."""
    try:
        if not file.is_file():
            return False
        with unpacked(file) as binary:
            start = as_text(binary).read(2**18)
    except DAMAGE:
        return False
    return '"trajectory_id"' in start and '"failures"' in start


def _nearness(one: Path, other: Path) -> int:
    return len(set(one.resolve().parents) & set(other.resolve().parents))
