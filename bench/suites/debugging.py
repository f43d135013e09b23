"""What --check costs on the quickest path. The other suites have every debugging aid off."""

from model import KIB, TIME, Machine, Suite, Target, Transfer
from tools import MAP, perftest

CASES = (
    ("ib_write_lat", Transfer(8, 200_000), ()),
    ("ib_write_lat", Transfer(8, 200_000), ("-I", "0")),
    ("ib_write_lat", Transfer(64 * KIB, 20_000), ()),
    ("ib_send_lat", Transfer(8, 200_000), ()),
    ("ib_read_lat", Transfer(8, 200_000), ()),
)


def suite(machine: Machine) -> Suite:
    targets = [
        Target(
            perftest(machine, program, transfer, TIME, ["--check", *MAP], options),
            [perftest(machine, program, transfer, TIME, MAP, options)],
            20,
        )
        for program, transfer, options in CASES
    ]
    return Suite("Debugging", targets)
