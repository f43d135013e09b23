"""The libraries bring into a program's scope what exports.txt lists, and nothing else."""

import configparser
import fnmatch
import unittest
from pathlib import Path

from cli.command import LIBRARIES
from stock.processes import Command, run_alone

HERE = Path(__file__).parent
ABI = [
    line.split()[:2]
    for line in (HERE.parents[1] / "src/verbs/abi/symbols.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
EXPORTS = configparser.ConfigParser(allow_no_value=True, interpolation=None)
EXPORTS.optionxform = str
EXPORTS.read(HERE / "exports.txt")


def listed_patterns(library):
    for line in EXPORTS[library]:
        if not line.startswith("abi "):
            yield line
            continue
        for version, name in ABI:
            if fnmatch.fnmatchcase(version, line.removeprefix("abi ")):
                yield version
                if library == "libibverbs.so.1":
                    yield f"{name}@@{version}"


class Exports(unittest.TestCase):
    def test_every_library_is_listed(self):
        libraries = [path.name for path in LIBRARIES.glob("*.so*") if not path.is_symlink()]
        self.assertCountEqual(libraries, EXPORTS.sections())

    def test_each_exports_the_listed_symbols_and_versions_and_no_others(self):
        for library in EXPORTS.sections():
            with self.subTest(library):
                nm = ["nm", "--dynamic", "--defined-only", "--format=just-symbols"]
                exported = set(run_alone(Command([*nm, str(LIBRARIES / library)])).split())
                listed = set()
                for pattern in set(listed_patterns(library)):
                    listed.update(fnmatch.filter(exported, pattern) or [pattern])
                self.assertSetEqual(exported, listed, "the first is exported, the second listed")
