"""Public task sets that need no column names. To add one, write a file beside these and list it here."""

from misstep.errors import InputError, suggest
from misstep.tasks.presets import gsm8k, hotpotqa, humaneval, mbpp, svamp
from misstep.tasks.presets.base import Preset

PRESETS = {
    each.name: each for each in (svamp.PRESET, gsm8k.PRESET, mbpp.PRESET, humaneval.PRESET, hotpotqa.PRESET)
}


def preset_named(name: str) -> Preset:
    if preset := PRESETS.get(name.lower()):
        return preset
    raise InputError(f"tasks.preset: there is no preset {name!r}. {suggest(name.lower(), PRESETS)}")
