"""Where Misstep keeps what belongs to the user and to no one output folder."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("MISSTEP_CACHE") or user_cache_path("misstep"))
