from pathlib import Path

import pytest
from hypothesis import settings

from misstep.models.telemetry import turn_off_telemetry

turn_off_telemetry()
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data in ../shared/data is not here")
    return folder


@pytest.fixture(scope="session")
def weak(tmp_path_factory):
    """A release of 30 tasks from the team with two planted weaknesses."""
    from support.weaknesses import weak_release

    return weak_release(tmp_path_factory.mktemp("weak"), 30)
