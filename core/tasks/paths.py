"""Finds the file that a recipe's `path` means."""

from contextlib import ExitStack
from pathlib import Path

from misstep.reading.files import is_data_file, local_path
from misstep.reading.limits import MAX_BYTES
from misstep.records.errors import InputError, suggest
from misstep.tasks.presets import Preset


def find_file(written: str, folder: Path, preset: Preset | None, held: ExitStack) -> Path:
    """The copy of a URL's file lasts as long as `held`."""
    try:
        path = held.enter_context(local_path(written, folder, MAX_BYTES))
        if preset and (path / preset.name).is_dir():
            path /= preset.name
        if path.is_dir():
            return _in_folder(path, preset)
        if path.is_file():
            return path
        if path.exists():
            raise InputError(f"{path}: not a regular file. Save the tasks to one, and name it in tasks.path.")
        beside = path.parent.is_dir() and _data_files(path.parent)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"tasks.path: {written[:200]!r} cannot be opened ({str(error)[:200]}).") from error
    hint = f" {suggest(path.name, beside)}" if beside else ""
    raise InputError(f"{path}: there is no such file. tasks.path is relative to the recipe.{hint}")


def _data_files(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if is_data_file(path.name) and path.is_file())


def _in_folder(folder: Path, preset: Preset | None) -> Path:
    names = _data_files(folder)
    if preset and preset.file in names:
        return folder / preset.file
    if len(names) == 1:
        return folder / names[0]
    if not names:
        raise InputError(f"{folder}: this folder holds no task file. Name one file in tasks.path.")
    shown = ", ".join(names[:10])
    raise InputError(
        f"{folder}: this folder holds several task files ({shown}). Name one file in tasks.path."
    )
