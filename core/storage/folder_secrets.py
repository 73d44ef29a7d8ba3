"""The secrets of one output folder: those of today's environment, and those of its earlier builds."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from misstep.records.compression import unpacked
from misstep.records.key_shapes import rules_version
from misstep.records.marks import Marks
from misstep.records.scrub import Scrubber, known_secrets, secret_variables
from misstep.storage.journal import all_values
from misstep.storage.location import as_text
from misstep.storage.rescrubbing import drop_leaky_labels, release_leaks
from misstep.storage.secret_file import SecretFile


class FolderSecrets:
    def __init__(self, out: Path, key_variables: list[str]) -> None:
        self._out = out
        self._variables, self._known = secret_variables(key_variables), known_secrets(key_variables)
        self._file = SecretFile(out)
        self.scrub = Scrubber(self._known, self.marks, self._file.remember)
        self._scrubbed = self.marks

    def refresh(self) -> None:
        """Learns the marks that other runs have added."""
        self._file.refresh()
        if self.marks != self._scrubbed:
            self._scrubbed = self.marks
            self.scrub = Scrubber(self._known, self.marks, self._file.remember)

    @property
    def check_is_due(self) -> bool:
        """Once for each new variable or rule set."""
        return not self._checks <= set(self._file.stored.checked)

    @property
    def _checks(self) -> set[str]:
        return {f"rules {rules_version()}", *(ascii(name)[1:-1] for name in self._variables)}

    @property
    def marks(self) -> Marks:
        return self._file.stored.marks

    @property
    def leaks(self) -> int:
        return self._file.stored.leaks

    def watch(self, values: Iterable[bytes]) -> None:
        """Marks each secret before it is stored, so that even a build that is killed leaves its mark."""
        if not self._known:
            return
        for value in values:
            self.scrub.watch(unpacked(value))

    @contextmanager
    def checking_stored_work(self, say: Callable[[str], None]) -> Iterator[None]:
        """A migration, which rewrites the labels, goes inside."""
        if not self.check_is_due:
            yield
            return
        self.watch(all_values(self._out / "journal.sqlite"))
        yield
        drop_leaky_labels(self._out, self.scrub)
        leaked = release_leaks(self._out / "latest", self.scrub)
        if leaked:
            say(
                f"Warning: {as_text(self._out / 'latest')} holds a key or a home folder, and the next "
                "release will not. If you have shared it, change the key."
            )
        self._file.note_checked(self._checks, leaked)
