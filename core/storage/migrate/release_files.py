"""Writes the runs and tapes of a release of format 1 again, with today's columns, in a temporary folder."""

import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from misstep.records.errors import InputError
from misstep.records.rows import CORE_CONFIGS, RUN_CONFIGS
from misstep.records.tape import Row, pack_tape
from misstep.storage.files import explained_writes
from misstep.storage.migrate.tapes import tape_of, whole_action
from misstep.storage.tables import read_rows, writing

_ADDED_COLUMNS = {"chance", "drops", "shape", "steered_by", "mode_source", "explained_mode"}
_ADDED_COLUMNS |= {"review", "review_note", "original", "rollouts"}
_MODE_SOURCES = {"injected": "fault", "natural": "judge", "imported": "judge"}


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process, since a connection may outlive its release."""
    return tempfile.TemporaryDirectory(prefix="misstep-")


@cache
def converted(release: Path, files: tuple[tuple[str, str], ...]) -> Path:
    """A file that cannot be converted is linked as it is, so that its reader names the damage."""
    with explained_writes(Path(tempfile.gettempdir())):
        folder = Path(tempfile.mkdtemp(dir=_scratch().name))
        for name, _ in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not _convert(release / name, folder / name):
                (folder / name).symlink_to(release / name)
    return folder


def _convert(old: Path, new: Path) -> bool:
    config = old.parent.name
    if config not in (*RUN_CONFIGS, "tapes"):
        return False
    try:
        if not pq.read_schema(old).equals(_columns_of_format_1(config)):
            return False
        with writing(new, CORE_CONFIGS[config], 3) as writer:
            for row in _rows(old):
                writer.add(_tape_row(row) if config == "tapes" else _run_row(row))
    except (OSError, pa.ArrowException, ValueError, LookupError, TypeError, InputError):
        return False
    return True


def _rows(path: Path) -> Iterator[Row]:
    """PyArrow raises OSError for a damaged page, which `writing` would take for a full disk."""
    try:
        yield from read_rows(path)
    except OSError as error:
        raise ValueError(path) from error


def _run_row(row: Row) -> Row:
    """A run stands for one rollout, since its duplicates were not counted."""
    steps = [step | {"cut": False, "diff": None} for step in row["steps"]]
    added = {"chance": [], "drops": [], "shape": "unknown", "steered_by": []}
    row |= added | {"steps": steps, "rollouts": int(row.get("origin") != "injected")}
    if row.get("failure_mode"):
        row["mode_source"] = "source" if row["evidence"] == "source" else _MODE_SOURCES[row["origin"]]
    return row


def _tape_row(row: Row) -> Row:
    return {**row, **pack_tape(tape_of(row)), "fixed": row["fixed"] and whole_action(row["fixed"])}


def _columns_of_format_1(config: str) -> pa.Schema:
    text, number = pa.string(), pa.int64()
    if config != "tapes":
        kept = pa.schema([field for field in CORE_CONFIGS[config] if field.name not in _ADDED_COLUMNS])
        step = {"index": number, "agent": text, "kind": text, "content": text, "tool_calls": text}
        return kept.set(kept.get_field_index("steps"), pa.field("steps", _list_of(step)))
    action = pa.struct({"text": text, "calls": _list_of({"id": text, "name": text, "arguments": text})})
    entry = {"agent": text, "kind": text, "action": action, "request": text, "model": text}
    entry |= {"seed": number, "began": number, "ended": number, "edited": pa.bool_(), "encoding": text}
    of_task = dict.fromkeys(("run_id", "domain", "task_id", "context", "hidden"), text)
    return pa.schema(of_task | {"tape": _list_of(entry), "fixed": action})


def _list_of(fields: dict[str, pa.DataType]) -> pa.DataType:
    return pa.list_(pa.field("element", pa.struct(fields)))
