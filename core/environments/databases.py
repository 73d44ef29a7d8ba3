"""`environment: sqlite` for one domain: finds and loads the database of each task."""

import hashlib
import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from misstep.environments.sqlite import Database, Original, copy_of
from misstep.recipe.environments import EnvironmentSpec
from misstep.records import Task, TaskView
from misstep.records.errors import InputError
from misstep.sandbox.scratch import new_path

_HEADER = b"SQLite format 3\0"
# A script that reads the clock or draws numbers gives each process another database.
_VARYING = re.compile(
    rb"'now'|\bcurrent_(time|date)|\brandom(blob)?\s*\(|\b(date|time|datetime|julianday|unixepoch)\s*\(\s*\)",
    re.I,
)
_MAX_CARRIED = 2**24


class Databases:
    """The database of each task of a domain. A script is run once, and its result copied for each episode."""

    def __init__(self, spec: EnvironmentSpec, folder: Path) -> None:
        self._path, self._column = source_path(spec, folder), spec.column
        self._originals: dict[Path, Original] = {}
        self._lock = threading.Lock()

    def check(self, tasks: Sequence[Task]) -> None:
        for source in dict.fromkeys(self._source(TaskView.of(task)) for task in tasks):
            with closing(sqlite3.connect("")) as scratch:
                _load(source, scratch)

    @contextmanager
    def open(self, task: TaskView) -> Iterator[Database]:
        source = self._source(task)
        with self._lock:
            if source not in self._originals:
                self._originals[source] = _original_of(source)
        with copy_of(self._originals[source]) as database:
            yield database
        if database.broke:
            raise database.broke

    def _source(self, task: TaskView) -> Path:
        if self._column is None:
            return self._path
        name = task.context.get(self._column)
        if not isinstance(name, str):
            raise InputError(
                f"environment.column: task {task.id!r} has no text in {self._column!r}. "
                "List that column in tasks.context."
            )
        # Spider and BIRD name a database by its folder.
        forms = [
            name,
            *(f"{stem}.{end}" for stem in (name, f"{name}/{name}") for end in ("sqlite", "db", "sql")),
        ]
        if ".." not in Path(name).parts and not Path(name).is_absolute():
            with suppress(OSError):
                for form in forms:
                    if (self._path / form).is_file():
                        return self._path / form
        raise InputError(
            f"environment: task {task.id!r} names {name!r}, which is no database in {self._path}."
        )


def source_path(spec: EnvironmentSpec, folder: Path) -> Path:
    return folder / Path(spec.path or "").expanduser()


def _original_of(source: Path) -> Original:
    path = new_path(".sqlite")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        is_script = _load(source, connection)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
    if is_script and path.stat().st_size <= _MAX_CARRIED and _VARYING.search(source.read_bytes()):
        return Original(path, path.read_bytes())
    with path.open("rb") as file:
        # The header names the version of SQLite that wrote it.
        file.seek(100)
        return Original(path, hashlib.file_digest(file, hashlib.blake2b).hexdigest())


def _load(source: Path, into: sqlite3.Connection) -> bool:
    """Whether the source is a script."""
    try:
        with source.open("rb") as file:
            is_database = file.read(len(_HEADER)) == _HEADER
        if is_database:
            with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as connection:
                connection.backup(into)
        else:
            into.executescript(source.read_text(encoding="utf-8-sig"))
            into.commit()
    except OSError as error:
        raise InputError(f"environment: cannot read {source}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"environment: {source} is neither a SQLite database nor SQL in UTF-8.") from None
    except sqlite3.Error as error:
        raise InputError(f"environment: SQLite cannot load {source}: {error}.") from None
    return not is_database
