"""SCIF on one host."""

from model import BANDWIDTH, KIB, MIB, TIME, Machine, Measurement, Suite, Target, Transfer, Unit
from tools import bare, own_program

BYTE = Transfer(1, 500_000)
PING = Transfer(8, 200_000)
BULK = (Transfer(64 * KIB, 100_000), Transfer(512 * MIB, 8))


def suite(machine: Machine) -> Suite:
    def scif(call: str, transfer: Transfer, unit: Unit) -> Measurement:
        return own_program(machine, "scif", f"rdmux {call}", call, transfer, unit)

    cache_line = [bare(machine, "cache-line", PING, TIME)]
    targets = [
        Target(scif("scif_send", BYTE, TIME), cache_line, 2),
        Target(scif("scif_mmap", PING, TIME), cache_line, 1.1),
    ]
    for transfer in BULK:
        memcpy = [bare(machine, "memcpy", transfer, BANDWIDTH)]
        for call in ("scif_writeto", "scif_readfrom"):
            targets.append(Target(scif(call, transfer, BANDWIDTH), memcpy, 0.85))
    return Suite("SCIF on one host", targets)
