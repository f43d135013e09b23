"""Verbs on one host, on ordinary malloc'd memory."""

from collections.abc import Iterator, Sequence

from model import (
    BANDWIDTH,
    KIB,
    MIB,
    RATE,
    TIME,
    Machine,
    Measurement,
    Suite,
    Target,
    Transfer,
    Unit,
)
from tools import FORMS, bare, fi_pingpong, idle, perftest, ucx_perftest

PING = Transfer(8, 200_000)
FLOOD = Transfer(8, 5_000_000)
BULK = (Transfer(64 * KIB, 100_000), Transfer(8 * MIB, 300))


def one_sided(machine: Machine, form: Sequence[str]) -> Iterator[Target]:
    """The bounds are for mapped pages. The default makes a system call for each operation."""

    def target(
        program: str, transfer: Transfer, unit: Unit, baselines: list[Measurement], bound: float
    ) -> Target:
        fewer = Transfer(transfer.size, transfer.count // 10)
        subject = perftest(machine, program, transfer if form else fewer, unit, form)
        return Target(subject, baselines, bound if form else None)

    latency = target("ib_write_lat", PING, TIME, [bare(machine, "cache-line", PING, TIME)], 1.2)
    yield latency
    yield Target(latency.subject, ucx_perftest(machine, "ucp_put_lat", PING, TIME))
    for transfer in BULK:
        memcpy = [bare(machine, "memcpy", transfer, BANDWIDTH)]
        for program in ("ib_write_bw", "ib_read_bw"):
            yield target(program, transfer, BANDWIDTH, memcpy, 0.8)
    yield target("ib_write_bw", FLOOD, RATE, ucx_perftest(machine, "ucp_put_bw", FLOOD, RATE), 2)


def suite(machine: Machine) -> Suite:
    cache_line = [bare(machine, "cache-line", PING, TIME)]
    send_latency = perftest(machine, "ib_send_lat", PING, TIME)
    idle_cpu, idle_memory = idle(machine)
    targets = [
        *(target for form in FORMS for target in one_sided(machine, form)),
        Target(send_latency, cache_line, 2),
        Target(send_latency, ucx_perftest(machine, "tag_lat", PING, TIME)),
        Target(send_latency, fi_pingpong(machine, "shm", PING)),
        Target(
            perftest(machine, "ib_send_bw", FLOOD, RATE),
            ucx_perftest(machine, "tag_bw", FLOOD, RATE),
        ),
    ]
    targets += [Target(idle_cpu, [], 0.1), Target(idle_memory, [], 4)]
    return Suite("Verbs on one host", targets)
