"""The `--split` option."""

from misstep.errors import InputError, suggest
from misstep.release.release import Release
from misstep.release.schemas import SPLITS


def splits_named(split: str) -> list[str]:
    if split not in (*SPLITS, "all"):
        raise InputError(f"--split: there is no split {split!r}. {suggest(split, [*SPLITS, 'all'])}")
    return list(SPLITS) if split == "all" else [split]


def no_failures(release: Release, split: str) -> InputError:
    if total := sum(release.manifest.configs.get("failures", {}).values()):
        return InputError(f"{release.path} has no label in its {split} split. `--split all` has {total}.")
    return InputError(f"{release.path} has no labelled failure.")
