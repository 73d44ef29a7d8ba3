"""The runs in a file. One record may hold many runs, and one run may be spread over many records."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from misstep.traces.documents import Item, items_in
from misstep.traces.formats import LOGS, tau2
from misstep.traces.records import BadRecord
from misstep.traces.spans import spans_in, trace_id
from misstep.traces.spool import Spool
from misstep.traces.values import has

_SPANS = "spans"


def records_in(path: Path, regroup: bool = True) -> Iterator[Item]:
    """Never raises, and never yields nothing. Without `regroup`, each record is a run."""
    parts, empty = _Parts(), True
    for item in items_in(path):
        try:
            taken = regroup and parts.take(item)
        except (BadRecord, TypeError, AttributeError, LookupError) as error:
            parts.take(item := Item(item.place, item.value, str(error)))
            taken = False
        for each in () if taken else _runs_in(item) if regroup and not item.problem else [item]:
            empty = False
            yield each
    for item in parts.runs():
        empty = False
        yield item
    if empty:
        yield Item("the whole file", None, "it is a log with no messages")


class _Parts:
    """The spans, events or messages of each run, gathered to the file's end."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._last: tuple[str, str] | None = None
        self._damaged: dict[tuple[str, str], str] = {}
        self._damage: list[Item] = []
        self._unplaced: str | None = None

    def take(self, item: Item) -> bool:
        if item.problem:
            # Which run it is of shows by an id in it. Else it may be of the run before it, or the one after.
            self._damage.append(Item(item.place, str(item.value)[:2000]))
            if not re.search(r'"(?:trace_?id|session_?id)": ?"[^"]+"', str(item.value)[:2000], re.IGNORECASE):
                self._damaged |= {self._last: item.place} if self._last else {}
                self._unplaced = item.place
            return False
        for log in LOGS:
            last = self._last[1] if self._last and self._last[0] == log.NAME else None
            if (parts := log.parts_in(item.value, last)) is not None:
                for run, part in parts:
                    self._add(log.NAME, run, part)
                return True
        for span in (spans := spans_in(item.value)):
            self._add(_SPANS, trace_id(span), span)
        return bool(spans)

    def runs(self) -> Iterator[Item]:
        for kind, run in self._spool:
            parts, place = self._spool.get((kind, run)), f"{'trace' if kind == _SPANS else 'run'} {run}"
            named = next((each.place for each in self._damage if f'"{run}"' in each.value), None)
            if damaged := self._damaged.get((kind, run), named):
                yield Item(place, parts, f"a part of it may be in {damaged}, which is damaged")
            elif kind == _SPANS:
                spans = sorted(parts, key=lambda span: json.dumps(span, sort_keys=True))
                yield Item(place, {"trace_id": run, "spans": spans})
            else:
                log = next(each for each in LOGS if kind == each.NAME)
                yield Item(place, log.record_of(run, parts))

    def _add(self, kind: str, run: str, part: Any) -> None:
        self._spool.add((kind, run), part)
        self._damaged |= {(kind, run): self._unplaced} if self._unplaced else {}
        self._last, self._unplaced = (kind, run), None


def _runs_in(item: Item) -> Iterator[Item]:
    if has(item.value, "eval", "status"):
        runs, lacking = item.value.get("samples"), "an Inspect log with no samples; run with `--log-samples`"
    elif has(item.value, "simulations"):
        runs, lacking = tau2.simulations_in(item.value), "a tau2 result with no simulations"
    else:
        yield item
        return
    if not isinstance(runs, list) or not runs:
        yield Item(item.place, None, f"it is {lacking}")
        return
    for number, run in enumerate(runs, 1):
        yield Item(f"{item.place}, run {number}", run)
