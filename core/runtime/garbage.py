"""Python's cycle collector, tuned for a build."""

import gc


def collect_less_often() -> None:
    """A build holds many records and large libraries but makes few cycles, so most passes find nothing."""
    gc.set_threshold(50_000, 10, 10)
