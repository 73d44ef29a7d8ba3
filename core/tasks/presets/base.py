"""What a preset is."""

from dataclasses import dataclass

from misstep.tasks.rows import Layout


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    layout: Layout
    """Reads both the authors' files and the Hub's."""
    grader: str
    team: str
    licence: str
    credit: str
    file: str
    """The authors' name for the file, which settles the choice in a folder of several."""
    hub: str
    config: str | None
    split: str
