"""Connections that rdma_cm sets up and tears down, one at a time."""

from model import Machine, Measurement, Suite, Target, Unit
from stock.processes import listens_on_rdma_cm
from tools import HOST, column, pinned_pair

COUNT = 2000


def connections(machine: Machine, *options: str) -> Measurement:
    def sides(port: str) -> tuple[list[str], list[str]]:
        program = str(machine.build / "bench/connections")
        words = ["rdmux", "run", *options, program, port, str(COUNT)]
        return words, [*words, HOST]

    def rate() -> float:
        return 1 / column(pinned_pair(machine, sides, ready=listens_on_rdma_cm), r"\d", 0)

    return Measurement(" ".join(["rdmux", *options, "connections"]), Unit.PER_SECOND, rate)


def suite(machine: Machine) -> Suite:
    return Suite(
        "rdma_cm",
        [Target(connections(machine), []), Target(connections(machine, "--transport", "tcp"), [])],
    )
