"""Learns what earlier builds hid, by comparing their scrubbed rows with the stored records.

Formats 1 and 2 kept no marks of their secrets. A folder that has lost its marks is mended in the same way.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from misstep.records.compression import ZstdError, from_bytes
from misstep.records.rows import RUN_CONFIGS
from misstep.records.scrub import KEY, SHORTEST, Scrubber, could_be_password
from misstep.records.spellings import as_bytes
from misstep.storage.journal import values_in
from misstep.storage.packing import unpacked_branches
from misstep.storage.secret_file import SecretFile
from misstep.storage.tables import Row, read_rows, strings_in

_SCRUBBED = ("runs", *RUN_CONFIGS, "mistakes", "tapes", "replays", "branches", "votes")
# The fields of stored records whose text a release has too.
_RELEASED = {"text", "texts", "arguments", "reasoning", "layout", "diff", "fields", "tools"}
_RELEASED |= {"question", "answer", "context", "hidden", "reason", "detail"}
# With this much text around it, `[key]` can stand only for the secret.
_TELLING = 16


@dataclass
class _Shown:
    """What one release, or one partition's labels, says of one run."""

    templates: set[str] = field(default_factory=set)
    """The texts that have `[key]`."""
    unchanged: set[int] = field(default_factory=set)
    """The hashes of the others."""


def mark_earlier_secrets(out: Path) -> None:
    """Needs the lock, and the old labels as they are."""
    file = SecretFile(out)
    if not file.stored.checked:
        for secret in earlier_secrets(out):
            file.remember(secret, as_bytes(secret))


def earlier_secrets(out: Path) -> set[str]:
    scrub = Scrubber()
    shown: dict[str, list[_Shown]] = defaultdict(list)
    runs_of: dict[str, set[str]] = defaultdict(set)
    for files in _scrubbed_sets(out):
        for (task, run), each in _runs_with_keys(files, scrub).items():
            shown[run].append(each)
            runs_of[task].add(run)
    errors = _Shown({scrub(text) for text in _error_examples(out) if KEY in text})
    if not shown and not errors.templates:
        return set()
    found: set[str] = set()
    for table, row in _records(out, shown):
        if row.get("error"):
            # As StageOutput.errors words it.
            example = f"task {row['task_id']}: {row.get('feedback') or row.get('detail')}"
            found.update(_hidden_parts(scrub(example), errors))
        runs = runs_of.get(row["id"], ()) if table == "tasks" else [_run_of(row)]
        found.update(_hidden_in_row(row, [each for run in runs for each in shown.get(run, ())], scrub))
    return found


def _hidden_in_row(row: Row, sources: list[_Shown], scrub: Scrubber) -> Iterator[str]:
    if not sources:
        return
    for text in {scrub(text) for name, text in _texts(row) if name in _RELEASED}:
        for shown in sources:
            yield from _hidden_parts(text, shown)


def _scrubbed_sets(out: Path) -> Iterator[list[Path]]:
    """The files that were scrubbed together, where one has `[key]`. Releases share files by links."""
    sets = [sorted(folder.glob("*.parquet")) for folder in out.glob("partitions/*/*/labels")]
    for release in out.glob("releases/*"):
        sets.append([file for name in _SCRUBBED for file in sorted(release.glob(f"data/{name}/*.parquet"))])
    read: set[int] = set()
    for files in sets:
        new = [file for file in files if file.stat().st_ino not in read]
        read.update(file.stat().st_ino for file in new)
        if any(map(_has_key, new)):
            yield files


def _has_key(file: Path) -> bool:
    try:
        return any(pc.any(pc.match_substring(texts, KEY)).as_py() for texts in strings_in(file))
    except (OSError, pa.ArrowInvalid):
        return False


def _rows(file: Path) -> Iterator[Row]:
    """A damaged file says nothing, and the build makes it again."""
    try:
        yield from read_rows(file)
    except (OSError, pa.ArrowInvalid):
        return


def _runs_with_keys(files: Iterable[Path], scrub: Scrubber) -> dict[tuple[str, str], _Shown]:
    runs: dict[tuple[str, str], _Shown] = defaultdict(_Shown)
    for row in (row for file in files for row in _rows(file)):
        run = runs[row["task_id"], _run_of(row)]
        for text in {scrub(text) for _, text in _texts(row)}:
            if KEY in text:
                run.templates.add(text)
            else:
                run.unchanged.add(hash(text))
    return {name: run for name, run in runs.items() if run.templates}


def _error_examples(out: Path) -> Iterator[str]:
    for file in (*out.glob("partitions/*/*/*/receipt.json"), *out.glob("releases/*/manifest.json")):
        try:
            errors = orjson.loads(file.read_bytes()).get("errors")
        except (OSError, ValueError):
            continue
        yield from (text for _, text in _texts(errors))


def _records(out: Path, runs: Iterable[str]) -> Iterator[tuple[str, Row]]:
    """Every stored record with its table's name, and then the steps of these runs' replays."""
    wanted, branches = set(runs), {}
    for table, row in _stored_rows(out):
        if row.get("branch") and row["run_id"] in wanted:
            branches[row["branch"]] = row["run_id"]
        yield table, row
    for stored in values_in(out / "journal.sqlite", "branches", "name, steps"):
        with suppress(ZstdError):
            for name, steps in unpacked_branches(*stored).items():
                if name in branches:
                    yield "branches", {"run_id": branches[name], "steps": orjson.loads(steps)}


def _stored_rows(out: Path) -> Iterator[tuple[str, Row]]:
    for file in out.glob("partitions/*/*/*/*.parquet"):
        if file.parent.name != "labels":
            yield from ((file.stem, row) for row in _rows(file))
    for (output,) in values_in(out / "journal.sqlite", "results", "output"):
        for table, rows in _opened(output).items():
            # A number stands for a row of one of the journal's own Parquet files.
            yield from ((table, row) for row in rows if isinstance(row, dict))
    for file in out.glob("journal/*.parquet"):
        yield from (("runs", row) for row in _rows(file))


def _opened(stored: bytes) -> Any:
    try:
        return from_bytes(stored)
    except ZstdError:
        return {}


def _run_of(row: Row) -> str:
    return str(row.get("run_id") or row.get("id"))


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a row, with the name of its field."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)


def _hidden_parts(text: str, shown: _Shown) -> Iterator[str]:
    if hash(text) in shown.unchanged or text in shown.templates:
        return
    for template in shown.templates:
        telling = len(template.replace(KEY, "")) >= _TELLING
        for part in _in_place_of_keys(text, template):
            if len(part) < SHORTEST or KEY in part or hash(part) in shown.unchanged:
                continue
            if telling or (could_be_password(part) and len(part.split()) == 1):
                yield part


def _in_place_of_keys(text: str, template: str) -> list[str]:
    """Nothing, unless the text is the template with something in place of each `[key]`."""
    first, *middle, last = template.split(KEY)
    if not (text.startswith(first) and text.endswith(last)):
        return []
    parts, at, end = [], len(first), len(text) - len(last)
    for between in middle:
        # A key of a known shape is `[key]` on both sides.
        shortest = len(KEY) if text.startswith(KEY, at) else SHORTEST
        found = text.find(between, at + shortest, end)
        if found < 0:
            return []
        parts.append(text[at:found])
        at = found + len(between)
    return [*parts, text[at:end]]
