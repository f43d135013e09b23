"""Open MPI through the provider. Both sides of a ratio have the same library and program."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from model import KIB, MIB, RATE, TIME, Machine, Measurement, Suite, Target, Transfer, Unit
from stock.processes import Command, run_alone
from tools import column, timed, version

SHORT = Transfer(8, 1_000_000)
LONGER = (
    (Transfer(4 * KIB, 300_000), 1.0),
    (Transfer(64 * KIB, 50_000), 0.9),
    (Transfer(4 * MIB, 1000), 0.6),
)
FLOOD, TCP_FLOOD = Transfer(8, 5_000_000), Transfer(8, 300_000)
CROWD = 16
COLLECTIVES = (("allreduce", Transfer(8, 3000)), ("all-to-all", Transfer(KIB, 1000)))


@dataclass(frozen=True)
class Route:
    """A way for Open MPI's messages, and the words in front of mpirun that choose it."""

    name: str
    launcher: Sequence[str]


def stock(name: str, *variables: str, **parameters: str) -> Route:
    settings = [f"OMPI_MCA_{key}={value}" for key, value in parameters.items()]
    return Route(name, ["env", *variables, *settings])


RDMUX = Route("rdmux", ["rdmux", "run", "--mpi"])
RDMUX_TCP = Route("rdmux --transport tcp", [*RDMUX.launcher, "--transport", "tcp"])
# Version 5 calls it sm, and still knows the old name.
OWN = stock("own shared memory", pml="ob1", btl="self,vader")
UCX = stock(
    "UCX", "UCX_TLS=sm,self", pml="ucx", btl="self", pml_ucx_tls="any", pml_ucx_devices="any"
)
# Without ofi_rxm, libfabric 2.6 offers Open MPI no endpoint on a host that has only loopback.
OFI_TCP = stock(
    "libfabric tcp;ofi_rxm", pml="cm", mtl="ofi", btl="self", mtl_ofi_provider_include="tcp;ofi_rxm"
)


@functools.cache
def timer_built_for(prefix: Path) -> str:
    source = Path(__file__).parent.with_name("mpi_timer.c")
    program = f"{tempfile.mkdtemp()}/mpi_timer"
    compiler = ["env", "OMPI_CC=cc", str(prefix / "bin/mpicc")]
    run_alone(Command([*compiler, "-O2", str(source), "-o", program]))
    return program


class OpenMpi:
    def __init__(self, machine: Machine, prefix: Path) -> None:
        self._cores = [str(machine.server_core), str(machine.client_core)]
        self._prefix = prefix
        self._release = version([str(prefix / "bin/ompi_info"), "--version"], "Open MPI v")

    def _seconds(
        self, route: Route, pattern: str, transfer: Transfer, ranks: int, yielding: bool
    ) -> float:
        """Two ranks have a core each; more share both."""
        timer = [timer_built_for(self._prefix), pattern, str(transfer.size), str(transfer.count)]
        first, second = self._cores if ranks == 2 else [",".join(self._cores)] * 2
        half = ["-np", str(ranks // 2), "taskset", "-c"]
        words = [*route.launcher, str(self._prefix / "bin/mpirun"), "--oversubscribe"]
        words += ["--bind-to", "none", "--mca", "mpi_yield_when_idle", str(int(yielding))]
        words += [*half, first, *timer, ":", *half, second, *timer]
        return column(run_alone(Command(words)), "seconds ", 1)

    def pair(self, route: Route, pattern: str, transfer: Transfer, unit: Unit) -> Measurement:
        name = f"{route.name} under Open MPI {self._release} {pattern}"
        return timed(
            name, transfer, unit, lambda: self._seconds(route, pattern, transfer, 2, False)
        )

    def crowd(self, route: Route, pattern: str, transfer: Transfer) -> Measurement:
        name = f"{route.name} under Open MPI {self._release} {pattern}, {CROWD} ranks"
        return timed(
            name, transfer, TIME, lambda: self._seconds(route, pattern, transfer, CROWD, True)
        )


def targets_of(mpi: OpenMpi) -> Iterator[Target]:
    def on_one_host(pattern: str, transfer: Transfer, unit: Unit) -> list[Measurement]:
        return [mpi.pair(route, pattern, transfer, unit) for route in (RDMUX, OWN, UCX)]

    ours, own, ucx = on_one_host("ping-pong", SHORT, TIME)
    yield from (Target(ours, [own], 1), Target(ours, [ucx], 1.3))
    for transfer, bound in LONGER:
        ours, *peers = on_one_host("ping-pong", transfer, TIME)
        yield Target(ours, peers, bound)
    ours, own, ucx = on_one_host("stream", FLOOD, RATE)
    yield from (Target(ours, [own], 1), Target(ours, [ucx], 0.7))
    ours, theirs = (mpi.pair(route, "stream", TCP_FLOOD, RATE) for route in (RDMUX_TCP, OFI_TCP))
    yield Target(ours, [theirs], 5)
    for pattern, transfer in COLLECTIVES:
        yield Target(mpi.crowd(RDMUX, pattern, transfer), [mpi.crowd(OWN, pattern, transfer)], 1)


def suite(machine: Machine) -> Suite:
    libraries = [OpenMpi(machine, prefix) for prefix in machine.installations_with("bin/ompi_info")]
    return Suite("MPI", [target for mpi in libraries for target in targets_of(mpi)])
