"""A correct program works under debuggers and checkers, and gets no report."""

import json
import os
import subprocess
import unittest
from pathlib import Path

PROGRAMS = Path(os.environ["TEST_PROGRAMS"])
INTERFACES = ("verbs", "libfabric", "scif")


class Checkers(unittest.TestCase):
    def travel(self, *command):
        stats = Path(self.id() + ".json")
        result = subprocess.run(
            [*command, *INTERFACES], text=True, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            env={**os.environ, "FI_PROVIDER": "rdmux", "RDMUX_STATS": str(stats)})
        self.assertEqual(result.returncode, 0, result.stdout)
        front_ends = json.loads(stats.read_text())["front_ends"]
        for interface in INTERFACES:
            self.assertGreater(front_ends[interface]["bytes_received"], 0, interface)
        return result.stdout

    def test_address_sanitizer_reports_nothing(self):
        output = self.travel("setarch", "--addr-no-randomize", PROGRAMS / "traveller_asan")
        self.assertEqual(output, "arrived\n")

    def test_valgrind_reports_nothing(self):
        output = self.travel("valgrind", "--quiet", "--error-exitcode=1", "--leak-check=full",
                             "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite",
                             PROGRAMS / "traveller")
        self.assertEqual(output, "arrived\n")

    def test_gdb_stops_only_at_its_breakpoint(self):
        output = self.travel("gdb", "--batch", "--readnever", "-ex", "tbreak journey_check",
                             "-ex", "run", "-ex", "continue", "--args", PROGRAMS / "traveller")
        self.assertRegex(output, r"(?s)breakpoint 1, .*arrived\n.*exited normally")
        self.assertNotIn("received signal", output)
