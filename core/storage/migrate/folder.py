"""Migrates an output folder, with no model call. Every step can be repeated, so it may be killed at any time.

1. The journal gets today's tables, and its results are held aside.
2. Each old partition's records join them.
3. The results that today's recipe would have made become today's records.
4. Those partitions land again.

A domain that the recipe lacks waits for a build whose recipe has it.
"""

from collections.abc import Callable
from contextlib import closing

from misstep.storage.files import explained_writes, write_text
from misstep.storage.folder_secrets import FolderSecrets
from misstep.storage.journal import Journal
from misstep.storage.location import shown
from misstep.storage.migrate import choices, journal
from misstep.storage.migrate.partitions import OldPartition
from misstep.storage.migrate.results import Claims
from misstep.storage.mirror import changing
from misstep.storage.partitions import Store
from misstep.storage.state import State

_UNDER_WAY = ".migrating"


def is_due(store: Store) -> bool:
    """Until the migration, none of the folder's old work counts as built. This only reads."""
    if (store.out / _UNDER_WAY).exists() or journal.is_old(store.journal):
        return True
    marked = choices.marked_domains(store.out) & store.project.recipe.domains.keys()
    return bool(marked or old_partitions(store))


def old_partitions(store: Store) -> list[OldPartition]:
    stored = [each for domain in store.project.recipe.domains for each in store.stored(domain)]
    return [old for old in (OldPartition(store, each) for each in stored) if old.is_due]


def migrate(store: Store, secrets: FolderSecrets, say: Callable[[str], None]) -> None:
    """Needs the user's choices and, if it is due, a claim on everything.

    Step 3 runs in every build, for what earlier ones left.
    """
    if not is_due(store):
        if store.journal.exists():
            _migrate_records(store, secrets, say)
        return
    say(f"Migrating {shown(store.out)} to format 3, with no model call")
    write_text(store.out / _UNDER_WAY, "")
    # At a URL, the journal has the old records before any old partition goes.
    changed = *store.journal_paths, store.out / "partitions"
    with changing(store.out, *changed), explained_writes(store.out):
        choices.keep_marks(store)
        State.update(store.out)
        if journal.is_old(store.journal):
            journal.upgrade(store.journal, store.project)
        with closing(Journal(store.journal)) as opened:
            opened.first.note_edit()
        _migrate_records(store, secrets, say)
        (store.out / _UNDER_WAY).unlink()


def _migrate_records(store: Store, secrets: FolderSecrets, say: Callable[[str], None]) -> None:
    partitions = old_partitions(store)
    with closing(journal.MigratingJournal(store.journal, watch=secrets.watch)) as opened:
        for partition in partitions:
            partition.move_to_journal(opened)
        held = opened.held_scopes()
        if held:
            for domain in store.project.recipe.domains:
                claims = Claims(store, domain, opened)
                claims.carry_over(held)
                if claims.in_doubt:
                    say(
                        f"{claims.in_doubt:,} failed runs of {domain} may rest on cached verdicts, and are "
                        f"now unresolved. To confirm their labels by replay, build with --redo {domain}."
                    )
        for partition in partitions:
            partition.land_again(opened, secrets.scrub)
