"""Verbs on one host, on ordinary malloc'd memory."""

from collections.abc import Iterator

from model import BANDWIDTH, KIB, MIB, RATE, TIME, Machine, Suite, Target, Transfer
from tools import MAP, bare, fi_pingpong, idle, perftest, ucx_perftest

PING = Transfer(8, 200_000)
FLOOD = Transfer(8, 5_000_000)
BULK = (Transfer(64 * KIB, 100_000), Transfer(8 * MIB, 300))


def mapped(machine: Machine) -> Iterator[Target]:
    latency = perftest(machine, "ib_write_lat", PING, TIME, MAP)
    yield Target(latency, [bare(machine, "cache-line", PING, TIME)], 1.3)
    yield Target(latency, ucx_perftest(machine, "ucp_put_lat", PING, TIME))
    for transfer in BULK:
        memcpy = [bare(machine, "memcpy", transfer, BANDWIDTH)]
        for program in ("ib_write_bw", "ib_read_bw"):
            yield Target(perftest(machine, program, transfer, BANDWIDTH, MAP), memcpy, 0.8)
    puts = ucx_perftest(machine, "ucp_put_bw", FLOOD, RATE)
    yield Target(perftest(machine, "ib_write_bw", FLOOD, RATE, MAP), puts, 1.3)


def suite(machine: Machine) -> Suite:
    cache_line = [bare(machine, "cache-line", PING, TIME)]
    send_latency = perftest(machine, "ib_send_lat", PING, TIME)
    idle_cpu, idle_memory = idle(machine)
    targets = [
        Target(send_latency, ucx_perftest(machine, "tag_lat", PING, TIME), 1),
        Target(send_latency, cache_line),
        Target(send_latency, fi_pingpong(machine, "shm", PING)),
        Target(
            perftest(machine, "ib_send_bw", FLOOD, RATE),
            ucx_perftest(machine, "tag_bw", FLOOD, RATE),
            1,
        ),
        *mapped(machine),
    ]
    targets += [Target(idle_cpu, [], 0.1), Target(idle_memory, [], 4)]
    return Suite("Verbs on one host", targets)
