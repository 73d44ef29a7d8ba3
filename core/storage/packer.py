"""Rewrites the journal's entries of one stage of one partition in their small form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from misstep.labelling.stages.base import StageOutput
from misstep.storage import shrinking
from misstep.storage.files import sha256_of
from misstep.storage.journal import Journal
from misstep.storage.journal_file import explained
from misstep.storage.journalled import Journalled
from misstep.storage.mirror import changing
from misstep.storage.packing import PACK, Row, packed_branches, packed_calls, pointing

_LOOSE_CALLS = f"SELECT key, alias, episode, reply FROM calls WHERE scope = ? AND key NOT GLOB '{PACK}*'"
_LOOSE_BRANCHES = f"""
    SELECT code, name, steps FROM branches WHERE scope = ? AND name NOT GLOB '{PACK}*' ORDER BY code, rowid"""
_SCOPES_AT_ONCE = 50


class Packer:
    def __init__(self, journal: Journal, stage: str) -> None:
        self._journal, self._stage = journal, stage
        self._runs = 0
        self._scopes: dict[Path, list[str]] = defaultdict(list)
        self._results: dict[str, Row] = {}
        self._episodes: dict[str, dict[str, Row]] = defaultdict(dict)

    def noting(self, outputs: Iterable[StageOutput]) -> Iterator[StageOutput]:
        """Passes on the records that are being written to the stage's tables, in their order."""
        for output in outputs:
            # The first file may have the only copy of what an earlier version stored.
            if isinstance(output, Journalled) and self._journal.home(output.scope) is not self._journal.first:
                self._note(output)
            self._runs += len(output.runs)
            yield output

    def pack(self, runs: Path) -> None:
        """`runs` is the table that was written, if the stage has one."""
        name, journal = "", self._journal
        if self._results:
            name = sha256_of(runs)
            with changing(journal.first.path.parent, journal.run_files.path(name)):
                journal.run_files.add(name, runs)
        for scopes in self._scopes.values():
            file = journal.home(scopes[0])
            for start in range(0, len(scopes), _SCOPES_AT_ONCE):
                change: dict[str, list[Any]] = defaultdict(list)
                for scope in scopes[start : start + _SCOPES_AT_ONCE]:
                    self._add(change, scope, name)
                file.write(change)
            with explained(file.path):
                shrinking.shrink(file.database, file.path)

    def _note(self, output: Journalled) -> None:
        scope, runs = output.scope, output.rows.get("runs", [])
        file = self._journal.home(scope)
        self._scopes[file.path].append(scope)
        if not runs:
            return
        numbers = {run["id"]: self._runs + index for index, run in enumerate(runs)}
        self._results[scope] = output.rows | {"runs": list(range(self._runs, self._runs + len(runs)))}
        for key, stored in file.rows("SELECT key, result FROM episodes WHERE scope = ?", (scope,)):
            episode = self._journal.run_files.opened(stored)
            if episode and episode["run"]["id"] in numbers:
                number = numbers[episode["run"]["id"]]
                if episode["run"] == runs[number - self._runs]:
                    self._episodes[scope][key] = episode | {"run": number}

    def _add(self, change: dict[str, list[Any]], scope: str, name: str) -> None:
        calls = self._journal.home(scope).rows(_LOOSE_CALLS, (scope,))
        if calls:
            key, count, _, replies = packed_calls(calls)
            change["calls"].append((scope, key, replies, count, None))
            change["packed"] += [(scope, call[0]) for call in calls]
        for code, own in groupby(self._journal.home(scope).rows(_LOOSE_BRANCHES, (scope,)), itemgetter(0)):
            branches = [row[1:] for row in own]
            key, steps = packed_branches(branches)
            change["branches"].append((key, scope, code, steps))
            change["packed_branches"] += [branch[:1] for branch in branches]
        if scope in self._results:
            change["smaller_results"].append((pointing(self._results[scope], name), scope, self._stage))
        for key, episode in self._episodes[scope].items():
            change["smaller_episodes"].append((pointing(episode, name), scope, key))
