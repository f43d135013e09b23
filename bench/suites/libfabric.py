"""The libfabric provider on one host, against each stock shm provider."""

from collections.abc import Sequence

from model import KIB, MIB, Machine, Suite, Target, Transfer
from tools import fi_pingpong

TAGGED = ("-e", "rdm", "-m", "tagged")
LARGE = Transfer(4 * MIB, 1000)


def suite(machine: Machine) -> Suite:
    def target(transfer: Transfer, bound: float, options: Sequence[str] = ()) -> Target:
        *_, newest = fi_pingpong(machine, "rdmux", transfer, TAGGED, ("rdmux", "run", *options))
        return Target(newest, fi_pingpong(machine, "shm", transfer, TAGGED), bound)

    return Suite(
        "libfabric on one host",
        [
            target(Transfer(8, 1_000_000), 0.5),
            target(Transfer(4 * KIB, 300_000), 0.8),
            target(Transfer(64 * KIB, 50_000), 0.9),
            target(LARGE, 0.7),
            target(LARGE, 1.2, ("--direct", "none")),
        ],
    )
