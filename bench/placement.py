"""Sorts samples by how far apart the two cores were.

A hypervisor may move them between places that share a cache and places that do not, which
changes a latency severalfold. Only samples from the same placement can be compared.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

# Cache-line times that differ by less than this factor belong to one placement.
SPREAD = 2.5


@dataclass(frozen=True)
class Sample:
    value: float
    lines: tuple[float, float]  # the time of a cache line just before and just after, in µs


@dataclass(frozen=True)
class Placement:
    """Values by the name of the measurement. One that failed has no entry."""

    values: Mapping[str, Sequence[float]]
    line: float

    def __len__(self) -> int:
        return sum(map(len, self.values.values()))


def placements(samples: Mapping[str, Sequence[Sample]]) -> list[Placement]:
    """One or two, the commoner first. A sample during which the cores moved is in neither."""
    lines = sorted(line for taken in samples.values() for sample in taken for line in sample.lines)
    if not lines:
        return [Placement({}, math.nan)]

    def between(low: float, high: float) -> Placement:
        values = {
            name: [s.value for s in taken if low <= min(s.lines) and max(s.lines) < high]
            for name, taken in samples.items()
        }
        return Placement(values, median(line for line in lines if low <= line < high))

    stray = len(lines) // 20
    near, far = lines[stray], lines[-1 - stray]
    if far < SPREAD * near:
        return [between(0, math.inf)]
    border = math.sqrt(near * far)
    return sorted([between(0, border), between(border, math.inf)], key=len, reverse=True)
