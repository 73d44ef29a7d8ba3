"""Each confirmed failure as a task that begins just before its decisive step."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import orjson

from misstep.models.protocols import chat
from misstep.records import Action, Entry
from misstep.records.tape import Tape, action_of, unpack_tape
from misstep.release.export.harbor_restarts import HarborRestarts
from misstep.release.export.notes import Row, file_stem, notes_of
from misstep.release.release import Release
from misstep.storage.tables import read_rows

RESTARTS_VERSION = 1
_PROOF = ("faulty_successes", "faulty_runs", "fixed_successes", "fixed_runs", "p_value")
_COPIED = ("id", "domain", "task_id", "origin", "question", "gold_answer", "failure_mode", "reason", *_PROOF)


def write_restarts(release: Release, out: Path, split: str, workspaces: HarborRestarts) -> int:
    count = 0
    with (out / "restarts.jsonl").open("xb") as file:
        for failure, stored in _with_tapes(release, split):
            tape = unpack_tape(stored)
            step = _first_reply(tape, failure["decisive_step"])
            if step is None:
                continue
            line = _line(failure, stored, tape[step], step) | _credit(release, failure)
            name = f"tasks/{file_stem(failure['id'])}"
            line["harbor"] = None
            if workspaces.write(failure, stored, tape, step, out / name):
                line["harbor"] = name
            file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
            count += 1
    return count


def _with_tapes(release: Release, split: str) -> Iterator[tuple[Row, Row]]:
    """A shard's files of both configs have their runs in one order, so one tape is in memory at a time."""

    def shards(config: str) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in sorted(release.files_of(config), key=lambda path: (len(path.name), path.name)):
            found.setdefault(path.stem.rpartition("-")[0], []).append(path)
        return found

    tapes = shards("tapes")
    for shard, paths in sorted(shards("failures").items()):
        own_split = shard.partition("-")[0]
        if split not in (own_split, "all"):
            continue
        rest = chain.from_iterable(map(read_rows, tapes.get(shard, ())))
        for row in chain.from_iterable(map(read_rows, paths)):
            if row["evidence"] == "replay":
                yield row | {"split": own_split}, next(tape for tape in rest if tape["run_id"] == row["id"])


def _first_reply(tape: Tape, step: int) -> int | None:
    """Where a tool's result is at fault, the task begins at the reply that has to cope with it."""
    return next((at for at in range(step, len(tape)) if tape[at].by_model and tape[at].role == "agent"), None)


def _line(failure: Row, stored: Row, entry: Entry, step: int) -> Row:
    assert entry.request
    request = chat.write_request(chat.make_request(entry.request.messages, entry.request.options.tools))
    fixed = action_of(stored["fixed"]) if step == failure["decisive_step"] else None
    return (
        {"format_version": RESTARTS_VERSION}
        | {name: failure[name] for name in (*_COPIED, "split")}
        | {
            "step": step,
            "agent": entry.agent,
            "messages": request["messages"],
            "tools": request.get("tools", []),
        }
        | {"faulty": _message(entry.action), "fixed": fixed and _message(fixed)}
        | {"context": orjson.loads(stored["context"])}
    )


def _message(action: Action) -> Mapping[str, object]:
    return chat.write_message(Action(action.text, action.calls).message)


def _credit(release: Release, failure: Row) -> Row:
    notes = notes_of(failure, release.manifest)
    return {name: notes[name] for name in ("credit", "licence")}
