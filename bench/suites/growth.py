"""The cost of one item in a job, against that in a job a tenth of the size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from model import BANDWIDTH, KIB, MIB, TIME, Machine, Measurement, Suite, Target, Transfer, Unit
from tools import FORMS, own_program, own_result

BUFFER = 16 * KIB
STREAM = Transfer(64 * KIB, 200)


@dataclass(frozen=True)
class Job:
    name: str  # with a place for the number of items
    what: str
    size: int
    count: int  # of the smaller one
    old_kernel: bool = False


JOBS = (
    Job("register and deregister, {} regions", "register", BUFFER, 200),
    Job("the same without PROCMAP_QUERY, {} regions", "register", BUFFER, 200, old_kernel=True),
    Job("the same among {} descriptors", "register-among-descriptors", BUFFER, 300),
    Job("deregister after munmap, {} regions", "deregister-freed", BUFFER, 200),
    Job("destroy {} QPs that share a CQ", "destroy-qps", 8, 1000),
    Job("fi_cancel, newest of {} first", "cancel", 8, 1000),
    Job("scif_connect and scif_close, {} connections", "connect-and-close", 1, 300),
    Job("scif_register and scif_close, {} mapped windows", "close-mapped", 64 * KIB, 200),
)


def targets_of(machine: Machine, form: Sequence[str]) -> Iterator[Target]:
    launcher = ["rdmux", "run", *form]

    def measure(job: Job, times: int, unit: Unit = TIME, scale: float = 1e6) -> Measurement:
        refuse = [str(machine.build / "tests/cli/refuse"), "PROCMAP_QUERY"] * job.old_kernel
        transfer = Transfer(job.size, job.count * times)
        take = own_result(machine, "growth", job.what, transfer, [*refuse, *launcher])
        name = " ".join(["rdmux", *form, job.name.format(f"{transfer.count:,}")])
        return Measurement(name, unit, lambda: take() * scale)

    for job in JOBS:
        yield Target(measure(job, 10), [measure(job, 1)], 2)
    locked = Job("resident under mlockall, {} regions", "locked-memory", BUFFER, 10)
    small, large = (measure(locked, times, Unit.MEBIBYTES, 1 / MIB) for times in (1, 10))
    yield Target(large, [small], 2)
    stall = Job("longest send beside a registration of {} MiB", "stall", MIB, 50)
    # Where no page moves, these are the scheduler's delays.
    yield Target(measure(stall, 10), [measure(stall, 1)], 2 if form else None)


def suite(machine: Machine) -> Suite:
    def stream(name: str, what: str) -> Measurement:
        title = f"{name} on the core of a busy process"
        return own_program(machine, "growth", title, what, STREAM, BANDWIDTH, ["rdmux", "run"])

    crowded = Target(
        stream("rdmux scif_send", "scif-stream"), [stream("socket pair", "socket-stream")], 0.5
    )
    return Suite("Growth", [*(t for form in FORMS for t in targets_of(machine, form)), crowded])
