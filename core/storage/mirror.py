"""Keeps a working copy the same as its URL, which is the truth. A local folder needs none of this."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from misstep.records.errors import InputError, MisstepError
from misstep.records.ids import digest
from misstep.storage.files import explained_writes, replacing, write_text
from misstep.storage.journal_file import distinct_values
from misstep.storage.location import out_folder, remote_of
from misstep.storage.lock import Claims, one_writer, require_leases
from misstep.storage.remote import Gone, Remote
from misstep.storage.segments import SEGMENTS, Segments

POINTER = "latest.json"
"""Names the latest release at a URL, which has no links."""
SEND_EVERY = 0.25
"""Seconds between the journal's segments."""
_ROOT = "journal.sqlite"
_KEPT = ("journal", "partitions", "releases", POINTER, "state.json", "secret_marks.json")
_WRITTEN_LAST = ("receipt.json", "manifest.json", POINTER)
_JOURNAL = re.compile(r"journal(?:/[^/]+/\d+)?\.sqlite")
_SEGMENT = re.compile(rf"({_JOURNAL.pattern}){re.escape(SEGMENTS)}/\d+-\w+")
_RELEASE = re.compile(r"(?P<out>.+?://.+?)(/latest|/releases/(?P<name>v[\w-]+))?", re.DOTALL)
_AT_ONCE = 8
_TRIES = 5
_SENDS_TO_A_FETCH = 20
_changing: set[Path] = set()


def pull(out: Path, *under: str) -> None:
    """Fetches these files or folders. By default that is all but the data of older releases."""
    remote = remote_of(out)
    if remote is None:
        return
    for _ in range(_TRIES):
        # Another run may remove a file that has just been listed.
        with suppress(Gone), _opened(out, remote) as copy:
            if under:
                for each in under:
                    copy.pull(each, copy.listing(each))
            else:
                copy.pull_all()
            return
    raise MisstepError(f"The files of {remote.url} keep changing while they are read. Try again.")


@contextmanager
def changing(out: Path, *paths: Path) -> Iterator[None]:
    """What the block does to these files or folders is then done at the URL, in this order.

    A change inside another is part of that one, and goes up with it.
    """
    remote = remote_of(out)
    if remote is None:
        yield
        return
    with one_writer(out):
        if out in _changing:
            yield
            return
        _changing.add(out)
        try:
            yield
        finally:
            _changing.remove(out)
        require_leases(remote)
        with _opened(out, remote) as copy:
            copy.send_segments()
            for path in paths:
                copy.push(path.relative_to(out).as_posix())


def push_if_written(out: Path, name: str) -> None:
    """For a file that is only for the user to read, and that no run fetches."""
    remote = remote_of(out)
    if remote and (out / name).exists():
        with _opened(out, remote) as copy:
            if copy.was_written(name):
                copy.push(name)


@contextmanager
def editing(out: Path, name: str) -> Iterator[None]:
    """For a small file that every run may read, change and write."""
    remote = remote_of(out)
    if remote is None:
        with explained_writes(out / name):
            out.mkdir(parents=True, exist_ok=True)
        with one_writer(out):
            yield
        return
    with one_writer(out), Claims(out, kind="edits").holding([name]):
        pull(out, name)
        yield
        with _opened(out, remote) as copy:
            copy.push(name)


@contextmanager
def sending(out: Path) -> Iterator[None]:
    """Uploads the journal's changes as they are made, and fetches what other runs spend."""
    remote = remote_of(out)
    if remote is None:
        yield
        return
    over = threading.Event()

    def keep_sending() -> None:
        for turn in count(1):
            if over.wait(SEND_EVERY):
                return
            # The changes stay in the file, and the next landing reports a lasting problem.
            with suppress(MisstepError):
                _send(out, remote)
                if turn % _SENDS_TO_A_FETCH == 0:
                    with _opened(out, remote) as copy:
                        copy.pull_spending()

    thread = threading.Thread(target=keep_sending, name="misstep-segments", daemon=True)
    thread.start()
    with sent_at_the_end(out):
        try:
            yield
        finally:
            over.set()
            thread.join()


@contextmanager
def sent_at_the_end(out: Path) -> Iterator[None]:
    """Leaves the URL with all of the journal, for the next run."""
    remote = remote_of(out)
    try:
        yield
    finally:
        if remote:
            _send(out, remote)


def _send(out: Path, remote: Remote) -> None:
    with one_writer(out):
        require_leases(remote)
        _Copy(out, remote).send_segments()


def fetch_release(url: str) -> Path:
    """`url` is an output folder's or a published dataset's, and may end in `latest` or `releases/NAME`."""
    found = _RELEASE.fullmatch(url)
    assert found
    out, name = out_folder(found["out"]), found["name"]
    if name is None:
        pull(out, POINTER)
        name = latest_name(out)
    if name:
        pull(out, f"releases/{name}")
    if not (name and (out / "releases" / name / "manifest.json").exists()):
        raise InputError(f"{url} is not a release: it has no manifest.json. Try URL/latest, after a build.")
    return out / "releases" / name


def point_at(out: Path, release: str) -> None:
    """`latest` is a link, and changes in one step."""
    link = out / ".latest.draft"
    link.unlink(missing_ok=True)
    link.symlink_to(Path("releases") / release, target_is_directory=True)
    link.replace(out / "latest")


def latest_name(out: Path) -> str | None:
    """From a working copy's pointer."""
    try:
        name = json.loads((out / POINTER).read_bytes())["release"]
        if re.fullmatch(r"v[\w-]+", name):
            return str(name)
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(f"The URL has a {POINTER} that Misstep did not write.")


@contextmanager
def _opened(out: Path, remote: Remote) -> Iterator["_Copy"]:
    record = out / ".versions.json"
    with one_writer(out):
        copy = _Copy(out, remote)
        with suppress(OSError, ValueError):
            copy.seen = json.loads(record.read_bytes())
        before = dict(copy.seen)
        try:
            yield copy
        finally:
            if copy.seen != before:
                write_text(record, json.dumps(copy.seen))


class _Copy:
    def __init__(self, out: Path, remote: Remote) -> None:
        self._out, self._remote = out, remote
        self.seen: dict[str, list[str]] = {}
        """For each file, its version at the URL and on the disk when the two were last the same."""

    def listing(self, under: str) -> dict[str, str]:
        return {name: each for name, each in self._remote.versions(under).items() if _counts(name)}

    def pull_all(self) -> None:
        # The pointer comes first, so that its release is in the listing.
        self.pull(POINTER, self.listing(POINTER))
        latest, there = latest_name(self._out), self.listing("")
        for under in (each for each in _KEPT if each != POINTER):
            own = {name: each for name, each in there.items() if _lies_in(name, under)}
            self.pull(under, own, skipped={name for name in own if _is_older_data(name, latest)})
        self._pull_journals(there)
        with explained_writes(self._out / "latest"):
            if latest:
                point_at(self._out, latest)
            else:
                (self._out / "latest").unlink(missing_ok=True)

    def pull(self, under: str, there: dict[str, str], skipped: Iterable[str] = ()) -> None:
        for name in self._files(under) - there.keys():
            self._delete(name)
        names = {name for name in there.keys() - skipped if not _is_journal(name)}
        changed = [name for name in names if self.seen.get(name) != [there[name], self._stamp(name)]]
        for group in _in_order(changed):
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                list(threads.map(partial(self._download, there), group))

    def push(self, under: str) -> None:
        there, here = self.listing(under), self._files(under)
        changed = [name for name in here if self.seen.get(name) != [there.get(name), self._stamp(name)]]
        for group in _in_order(changed):
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                list(threads.map(lambda name: self._remote.upload(name, self._out / name), group))
        if changed:
            now = self.listing(under)
            self.seen |= {name: [now.get(name, ""), self._stamp(name)] for name in changed}
        self._push_journals(under)
        for group in reversed(_in_order(name for name in there.keys() - here if not _is_journal(name))):
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                list(threads.map(self._remote.remove, group))

    def was_written(self, name: str) -> bool:
        return self.seen.get(name, [])[1:] != [self._stamp(name)]

    def send_segments(self) -> None:
        """The file with the spending goes first."""
        for name in self._journals():
            if distinct_values(self._out / name, "unsent", "writer"):
                Segments(self._remote, self._out, name).send()

    def pull_spending(self) -> None:
        self._pull_journal(_ROOT, self.listing(_ROOT).get(_ROOT), self._segments_of(_ROOT))

    def _pull_journals(self, there: dict[str, str]) -> None:
        segments = _segments_in(there)
        for name in {*self._journals(), *segments, *filter(_JOURNAL.fullmatch, there)}:
            self._pull_journal(name, there.get(name), segments[name])

    def _pull_journal(self, name: str, whole: str | None, segments: list[str]) -> None:
        """`whole` is the version of the whole file, if the URL has one."""
        journal, known = Segments(self._remote, self._out, name), self.seen.get(name)
        # What the other segments are applied to. It changes when rows are removed.
        start = whole or min(segments, default="")
        if not known or known[0] != start or not (self._out / name).exists():
            journal.fetch_whole(segments, has_whole=bool(whole))
        elif known[1] != digest(segments):
            journal.fetch(segments)
        self.seen[name] = [start, digest(segments)]

    def _push_journals(self, under: str) -> None:
        """Each that has changed goes up whole."""
        if not _lies_in(under, "journal") and under != _ROOT:
            return
        for name, segments in _segments_in(self.listing(under) | self.listing(under + SEGMENTS)).items():
            if (self._out / name).exists():
                Segments(self._remote, self._out, name).send_whole(segments)
                self.seen[name] = [self.listing(name)[name], digest([])]

    def _segments_of(self, name: str) -> list[str]:
        return _segments_in(self.listing(name + SEGMENTS))[name]

    def _journals(self) -> list[str]:
        paths = [*self._out.glob(_ROOT), *self._out.glob("journal/*/*.sqlite")]
        return [path.relative_to(self._out).as_posix() for path in paths]

    def _files(self, under: str) -> set[str]:
        paths = [path for path in (self._out / under, *(self._out / under).rglob("*")) if path.is_file()]
        names = (path.relative_to(self._out).as_posix() for path in paths)
        return {name for name in names if _counts(name) and not _is_journal(name)}

    def _stamp(self, name: str) -> str:
        try:
            status = (self._out / name).stat()
        except FileNotFoundError:
            return ""
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"

    def _download(self, there: dict[str, str], name: str) -> None:
        with replacing(self._out / name) as draft:
            self._remote.download(name, draft)
        self.seen[name] = [there[name], self._stamp(name)]

    def _delete(self, name: str) -> None:
        with explained_writes(self._out / name):
            (self._out / name).unlink(missing_ok=True)
        self.seen.pop(name, None)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self._out / folder).rmdir()


def _counts(name: str) -> bool:
    """Drafts and claims do not, nor does a name that would lead out of the folder."""
    return all(part and not part.startswith(".") for part in name.split("/"))


def _is_journal(name: str) -> bool:
    return bool(re.search(rf"\.sqlite(-wal|-shm|-journal|{re.escape(SEGMENTS)}/.*)?$", name))


def _lies_in(name: str, under: str) -> bool:
    return f"{name}/".startswith(f"{under}/")


def _is_older_data(name: str, latest: str | None) -> bool:
    is_data = _lies_in(name, "releases") and not name.endswith("/manifest.json")
    return is_data and not _lies_in(name, f"releases/{latest}")


def _in_order(names: Iterable[str]) -> list[set[str]]:
    """The files that vouch for others come after those."""
    names = set(names)
    last = {name for name in names if name.endswith(_WRITTEN_LAST)}
    return [names - last, last]


def _segments_in(names: Iterable[str]) -> defaultdict[str, list[str]]:
    found = defaultdict(list)
    for match in filter(None, map(_SEGMENT.fullmatch, sorted(names))):
        found[match[1]].append(match[0])
    return found
