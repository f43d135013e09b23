"""Verbs with short-lived registrations, into a memfd, and among idle neighbours."""

from model import KIB, MIB, TIME, Machine, Measurement, Suite, Target, Transfer
from tools import MAP, own_program

ONCE = Transfer(MIB, 2000)
PING = Transfer(8, 500_000)
WRITES = (Transfer(8, 5_000_000), Transfer(64 * KIB, 100_000))


def suite(machine: Machine) -> Suite:
    def churn(name: str, what: str, transfer: Transfer, *options: str) -> Measurement:
        title = " ".join(["rdmux", *options, name])
        launcher = ["rdmux", "run", *options]
        return own_program(machine, "churn", title, what, transfer, TIME, launcher)

    loop = "register, write, deregister"
    crowd = churn("send among 1,000 idle QPs and 100 idle peers", "among-idle", PING)
    return Suite(
        "Verbs under load",
        [
            Target(churn(loop, "register", ONCE, *MAP), [churn(loop, "register", ONCE)], 1.5),
            Target(crowd, [churn("send with none", "alone", PING)], 1.2),
            *(
                Target(
                    churn("write into a memfd", "memfd", transfer),
                    [churn("write into private memory", "private", transfer, *MAP)],
                    1.1,
                )
                for transfer in WRITES
            ),
        ],
    )
