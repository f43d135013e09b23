"""Short RC sends within one thread, in each style against the plainest."""

from model import RATE, TIME, Machine, Measurement, Suite, Target, Transfer, Unit
from tools import own_program

FLOOD = Transfer(8, 3_000_000)


def suite(machine: Machine) -> Suite:
    def sends(name: str, what: str, unit: Unit = TIME) -> Measurement:
        launcher = ["rdmux", "run"]
        return own_program(machine, "messages", f"rdmux {name}", what, FLOOD, unit, launcher)

    plain = [sends("send and receive", "plain")]
    one_thread = [sends("sends of one thread", "plain", RATE)]
    return Suite(
        "Sends within a process",
        [
            Target(sends("with immediate data", "immediate"), plain, 1.2),
            Target(sends("through ibv_wr_*", "built"), plain, 1.2),
            Target(sends("into an SRQ", "srq"), plain, 1.2),
            Target(sends("on 1,000 QPs in turn", "in-turn"), plain, 2),
            Target(sends("beside 10,000 QPs that lack a receive", "beside-waiting"), plain, 1.2),
            Target(sends("sends of two threads", "two-threads", RATE), one_thread, 1.6),
        ],
    )
