"""Keeps every dependency from reporting usage."""

import os
import sys

_OFF = {
    "DO_NOT_TRACK": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}


def turn_off_telemetry() -> None:
    """Call before importing a dependency: some report on import. Child processes inherit the setting."""
    os.environ.update(_OFF)
    # A notebook may have imported it already, and it reads the variable only then. TRL reports through it.
    constants = sys.modules.get("huggingface_hub.constants")
    if constants:
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True
