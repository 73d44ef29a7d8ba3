"""Finds the user's modules that a cluster's workers need."""

import sys
from pathlib import Path


def user_modules(folder: Path) -> list[str]:
    """The modules and packages beside the recipe that loading it has imported."""
    found = set()
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("misstep", "__main__"):
            continue
        places = vars(module).get("__path__") or [vars(module).get("__file__")] if module else []
        found |= {str(place) for place in places if place and Path(place).parent == folder}
    return sorted(found)
