"""What a suite is made of. A module in suites/ defines `suite(machine) -> Suite`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Machine:
    build: Path
    server_core: int
    client_core: int
    peer_prefixes: Sequence[Path]  # installations of UCX, libfabric and Open MPI to measure

    def installations_with(self, pattern: str) -> list[Path]:
        """The prefixes that hold such a file, Debian's first."""
        return [prefix for prefix in self.peer_prefixes if any(prefix.glob(pattern))]


@dataclass(frozen=True)
class Transfer:
    """The message size of a measurement, and how many messages it moves."""

    size: int
    count: int

    def __str__(self) -> str:
        for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
            if self.size >= unit:
                return f"{self.size // unit} {name}"
        return f"{self.size} B"


class Unit(Enum):
    MICROSECONDS = "µs"
    GIGABYTES_PER_SECOND = "GB/s"
    MILLIONS_PER_SECOND = "M/s"
    PER_SECOND = "/s"
    PERCENT = "%"
    MEBIBYTES = "MiB"

    def from_seconds(self, seconds: float, transfer: Transfer) -> float:
        """Converts the time of one transfer."""
        return {
            Unit.MICROSECONDS: seconds * 1e6,
            Unit.GIGABYTES_PER_SECOND: transfer.size / seconds / 1e9,
            Unit.MILLIONS_PER_SECOND: 1 / seconds / 1e6,
        }[self]

    @property
    def more_is_better(self) -> bool:
        return self in (Unit.GIGABYTES_PER_SECOND, Unit.MILLIONS_PER_SECOND, Unit.PER_SECOND)


TIME, BANDWIDTH, RATE = Unit.MICROSECONDS, Unit.GIGABYTES_PER_SECOND, Unit.MILLIONS_PER_SECOND


@dataclass(frozen=True)
class Measurement:
    """One figure. Suites that use the same name share its samples."""

    name: str
    unit: Unit
    take: Callable[[], float]


@dataclass(frozen=True)
class Target:
    """A bound on the ratio to the best of the baselines or, without any, on the figure itself.

    It is a floor if more is better, and otherwise a ceiling. Without a bound, the ratio is
    only reported.
    """

    subject: Measurement
    baselines: Sequence[Measurement]
    bound: float | None = None


@dataclass(frozen=True)
class Suite:
    title: str
    targets: Sequence[Target]
