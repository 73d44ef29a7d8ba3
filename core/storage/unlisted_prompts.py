"""Notices a change to a prompt file that a domain's code names and its recipe does not list.

Such a file is in no fingerprint, and adding it to one would make every stored run stale.
"""

from pathlib import Path

from misstep.recipe.dependencies import unlisted_prompts
from misstep.records.errors import InputError
from misstep.records.ids import file_sha256
from misstep.storage.partitions import Store
from misstep.storage.state import State


def check(store: Store, out: Path) -> None:
    """Refuses to build on runs of an older prompt. Otherwise notes the files as they are."""
    project, before = store.project, State.read(out).prompts
    now: dict[str, dict[str, str]] = {}
    for domain, spec in project.recipe.domains.items():
        key = f"{domain}/{project.code[domain]}"
        for name in unlisted_prompts(spec, project.folder):
            sha = file_sha256(project.folder / name)
            if store.begun(domain) and before.get(key, {}).get(name, sha) != sha:
                raise InputError(
                    f"domains.{domain}: its code names {name}, which has changed since its runs were made. "
                    "Add it to `depends_on`, which runs the domain again, or put the file back as it was."
                )
            now.setdefault(key, {})[name] = sha
    if now:
        State.update(out, prompts=now)


def forget(out: Path, domain: str) -> None:
    """For a domain whose runs have been deleted."""
    with State.editing(out) as state:
        state.prompts = {key: each for key, each in state.prompts.items() if not key.startswith(f"{domain}/")}
