"""The DC transport on one host, against RC and against itself."""

from model import RATE, TIME, Machine, Measurement, Suite, Target, Transfer
from stock.processes import Command, run_alone
from tools import MAP, perftest, timed

PING = Transfer(8, 200_000)
FLOOD = Transfer(8, 3_000_000)


def fan_out(machine: Machine, targets: int) -> Measurement:
    numbers = (targets, FLOOD.count, machine.client_core, machine.server_core)
    command = Command(["rdmux", "run", str(machine.build / "bench/dc_fan_out"), *map(str, numbers)])
    name = "rdmux DC sends to " + (f"{targets} targets in turn" if targets > 1 else "one target")
    return timed(name, FLOOD, RATE, lambda: float(run_alone(command)))


def suite(machine: Machine) -> Suite:
    targets = [
        Target(
            perftest(machine, program, PING, TIME, form, ["-c", "DC"]),
            [perftest(machine, program, PING, TIME, form)],
            1.2,
        )
        for program, form in (("ib_write_lat", ()), ("ib_write_lat", MAP), ("ib_send_lat", ()))
    ]
    targets.append(Target(fan_out(machine, 100), [fan_out(machine, 1)], 0.5))
    return Suite("DC on one host", targets)
