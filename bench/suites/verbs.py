"""Verbs on one host, on ordinary malloc'd memory."""

from model import BANDWIDTH, KIB, MIB, RATE, TIME, Machine, Suite, Target, Transfer
from tools import bare, fi_pingpong, idle, perftest, ucx_perftest

PING = Transfer(8, 200_000)
FLOOD = Transfer(8, 5_000_000)
BULK = (Transfer(64 * KIB, 100_000), Transfer(8 * MIB, 300))


def suite(machine: Machine) -> Suite:
    cache_line = [bare(machine, "cache-line", PING, TIME)]
    write_latency = perftest(machine, "ib_write_lat", PING, TIME)
    send_latency = perftest(machine, "ib_send_lat", PING, TIME)
    idle_cpu, idle_memory = idle(machine)
    targets = [
        Target(write_latency, cache_line, 1.2),
        Target(write_latency, ucx_perftest(machine, "ucp_put_lat", PING, TIME)),
        Target(send_latency, cache_line, 2),
        Target(send_latency, ucx_perftest(machine, "tag_lat", PING, TIME)),
        Target(send_latency, fi_pingpong(machine, "shm", PING)),
    ]
    for transfer in BULK:
        memcpy = [bare(machine, "memcpy", transfer, BANDWIDTH)]
        for program in ("ib_write_bw", "ib_read_bw"):
            targets.append(Target(perftest(machine, program, transfer, BANDWIDTH), memcpy, 0.8))
    for program, test, bound in (("ib_write_bw", "ucp_put_bw", 2), ("ib_send_bw", "tag_bw", None)):
        ucx = ucx_perftest(machine, test, FLOOD, RATE)
        targets.append(Target(perftest(machine, program, FLOOD, RATE), ucx, bound))
    targets += [Target(idle_cpu, [], 0.1), Target(idle_memory, [], 4)]
    return Suite("Verbs on one host", targets)
