"""Whether this processor will run the local engine slowly."""

from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
SLOW_CPU = (
    "This CPU lacks VNNI, so the local engine is about 7 times slower than on one that has it. "
    "A model behind `engine: endpoint` may be quicker."
)


def lacks_vnni() -> bool:
    """Without these x86 instructions, OpenVINO widens 8-bit weights to floats. False where unknown."""
    try:
        words = set(CPU_INFO.read_text(encoding="utf-8").split())
    except OSError:
        return False
    return "sse2" in words and not words & {"avx_vnni", "avx512_vnni"}
