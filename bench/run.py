"""Measures rdmux beside the machine's bare limits and its peers. Start it with `make bench`.

Each round takes every measurement once, so that a drift of the machine touches all alike.
"""

import argparse
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import suites
from model import TIME, Machine, Measurement, Suite, Transfer
from placement import Sample, placements
from report import print_placements, print_suite
from stock.processes import ProgramFailed
from tools import bare

PROBE = Transfer(8, 10_000)


def core_pair(text: str) -> list[int]:
    server, client = map(int, text.split(","))
    return [server, client]


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from error


def parse_arguments() -> argparse.Namespace:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the build folder")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each figure (default 3)")
    parser.add_argument(
        "--filter",
        type=pattern,
        default="",
        metavar="REGEX",
        help="only targets that match, as 'SUITE: NAME', such as 'verbs: .*_lat'",
    )
    parser.add_argument(
        "--peers", type=Path, metavar="PREFIX", help="also measure UCX, libfabric, Open MPI there"
    )
    parser.add_argument(
        "--cores",
        type=core_pair,
        default=allowed[:2],
        metavar="A,B",
        help="the server's and the client's core (default: the first two)",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(set(arguments.cores) & set(allowed)) < 2:
        parser.error(f"this needs two different cores, out of {allowed}")
    if arguments.peers and not (arguments.peers / "bin").is_dir():
        parser.error(f"--peers: there is no folder {arguments.peers / 'bin'}")
    return arguments


def selected_suites(machine: Machine, wanted: re.Pattern[str]) -> Iterator[Suite]:
    for module in pkgutil.iter_modules(suites.__path__):
        suite: Suite = importlib.import_module(f"suites.{module.name}").suite(machine)
        targets = [t for t in suite.targets if wanted.search(f"{module.name}: {t.subject.name}")]
        if targets:
            yield Suite(suite.title, targets)


def take_samples(
    measurements: Sequence[Measurement], rounds: int, probe: Measurement
) -> dict[str, list[Sample]]:
    """A measurement that fails once is reported and dropped; the others go on."""
    samples: dict[str, list[Sample]] = {measurement.name: [] for measurement in measurements}
    for number in range(1, rounds + 1):
        print(f"round {number} of {rounds}", file=sys.stderr)
        for measurement in (m for m in measurements if m.name in samples):
            try:
                before, value, after = probe.take(), measurement.take(), probe.take()
                samples[measurement.name].append(Sample(value, (before, after)))
            except ProgramFailed as failure:
                print(f"{measurement.name} failed: {failure}", file=sys.stderr)
                del samples[measurement.name]
    return samples


def main() -> int:
    arguments = parse_arguments()
    prefixes = [Path("/usr"), *([arguments.peers] if arguments.peers else [])]
    machine = Machine(arguments.build, arguments.cores[0], arguments.cores[1], prefixes)
    chosen = list(selected_suites(machine, arguments.filter))
    if not chosen:
        sys.exit(f"no target matches {arguments.filter.pattern}")
    measurements = {
        measurement.name: measurement
        for suite in chosen
        for target in suite.targets
        for measurement in (*target.baselines, target.subject)
    }
    probe = bare(machine, "cache-line", PROBE, TIME)
    samples = take_samples(list(measurements.values()), arguments.rounds, probe)
    usual, *others = placements(samples)
    print_placements(usual, others, sum(map(len, samples.values())))
    for suite in chosen:
        print_suite(suite, usual, others)
    return 0 if len(samples) == len(measurements) else 1


if __name__ == "__main__":
    sys.exit(main())
