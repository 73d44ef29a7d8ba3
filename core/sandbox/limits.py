"""How much sandboxed code may use."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True, slots=True)
class Limits:
    seconds: float = 10
    """CPU time, rounded up to a whole second. The code may also sleep for this long."""
    memory: int = 512 * MIB
    disk: int = 16 * MIB
    files: int = 10_000
    output: int = 64 * 1024
    """Bytes kept. The rest is dropped."""

    @property
    def wall(self) -> float:
        """Only an overloaded machine gets this far, so passing it is an error and not a failure."""
        return 60 + 30 * self.seconds
