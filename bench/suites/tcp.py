"""Verbs over TCP, on loopback."""

from model import BANDWIDTH, MIB, RATE, TIME, Machine, Suite, Target, Transfer
from tools import bare, fi_pingpong, perftest

TCP = ("--transport", "tcp")

PING = Transfer(8, 20_000)
# The target of a write spins on memory, on the one core that its helper thread must share.
WRITE_PING = Transfer(8, 500)
STREAM = Transfer(MIB, 1500)
FLOOD = Transfer(8, 300_000)


def suite(machine: Machine) -> Suite:
    socket_latency = [bare(machine, "socket-latency", PING, TIME)]
    send_latency = perftest(machine, "ib_send_lat", PING, TIME, TCP)
    return Suite(
        "Verbs over TCP",
        [
            Target(send_latency, socket_latency, 1.3),
            Target(send_latency, fi_pingpong(machine, "tcp", PING, ("-e", "msg"))),
            Target(perftest(machine, "ib_write_lat", WRITE_PING, TIME, TCP), socket_latency),
            Target(
                perftest(machine, "ib_write_bw", STREAM, BANDWIDTH, TCP),
                [bare(machine, "socket-stream", STREAM, BANDWIDTH)],
                0.85,
            ),
            Target(
                perftest(machine, "ib_send_bw", FLOOD, RATE, TCP),
                [bare(machine, "socket-stream", FLOOD, RATE)],
                5,
            ),
        ],
    )
