"""Writes into pages that stay where they are, with cross-memory attach and with it refused."""

from collections.abc import Iterator

from model import BANDWIDTH, KIB, MIB, RATE, TIME, Machine, Suite, Target, Transfer
from tools import bare, perftest, ucx_perftest

PING, SLOW_PING = Transfer(8, 20_000), Transfer(8, 2000)
FLOOD = Transfer(8, 5_000_000)
BULK = ((Transfer(64 * KIB, 10_000), 1.0), (Transfer(8 * MIB, 30), 1.5))


def targets(machine: Machine) -> Iterator[Target]:
    # Once the probe of a link has been refused, neither call is made.
    refusing = [str(machine.build / "tests/cli/refuse"), "process_vm_readv"]
    latency = perftest(machine, "ib_write_lat", PING, TIME)
    yield Target(latency, [bare(machine, "attach-latency", PING, TIME)], 1.2)
    yield Target(perftest(machine, "ib_write_lat", SLOW_PING, TIME, confined=refusing), [latency])
    for transfer, bound in BULK:
        stream = perftest(machine, "ib_write_bw", transfer, BANDWIDTH)
        attach = bare(machine, "attach-stream", transfer, BANDWIDTH)
        yield Target(stream, [attach], bound)
        yield Target(
            perftest(machine, "ib_write_bw", transfer, BANDWIDTH, confined=refusing), [stream]
        )
        yield Target(perftest(machine, "ib_read_bw", transfer, BANDWIDTH), [attach])
    flood = perftest(machine, "ib_write_bw", FLOOD, RATE)
    yield Target(flood, ucx_perftest(machine, "ucp_put_bw", FLOOD, RATE), 0.5)
    yield Target(perftest(machine, "ib_write_bw", FLOOD, RATE, confined=refusing), [flood])


def suite(machine: Machine) -> Suite:
    return Suite("Writes and reads by default", list(targets(machine)))
