"""Which files a list of paths means."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from misstep.records.errors import InputError
from misstep.traces.folders import is_run, is_trial

_NOT_DATA = re.compile(
    r"\..*|__MACOSX|(licen[cs]es?|copying|notice|readme)([-._].*)?(?<!\.json)(?<!\.jsonl)", re.IGNORECASE
)
_OF_A_JOB = ("config.json", "result.json", "lock.json", "job.log")


def files_in(paths: Sequence[Path]) -> list[Path]:
    """Each file, or folder that is one run, once: in the order given; a folder's in sorted order."""
    for path in paths:
        try:
            path.stat()
        except FileNotFoundError:
            raise InputError(f"{path} does not exist. Name a trace file, or a folder of them.") from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    seen: set[Path] = set()
    return [file for path in paths for file in _walk(path, seen)]


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    try:
        if path.resolve() in seen:
            return
        seen.add(path.resolve())
        children = sorted(path.iterdir())
        if is_run(path):
            yield path
            return
        if any(map(is_trial, children)):
            children = [child for child in children if child.name not in _OF_A_JOB]
    except (OSError, RuntimeError):
        # A file, or something unreadable, which is reported when it is opened.
        yield path
        return
    for child in children:
        if not _NOT_DATA.fullmatch(child.name):
            yield from _walk(child, seen)
