"""What `pkg-config rdmux-verbs-exp` gives is enough to build and run a program."""

import shlex
import shutil
import unittest
from pathlib import Path

from stock.processes import Command, run_alone

SOURCE = Path(__file__).with_name("header_user.c")
PKG_CONFIG = {"PKG_CONFIG_PATH": str(Path(shutil.which("rdmux")).parents[1] / "lib/pkgconfig")}


class Header(unittest.TestCase):
    def check(self, *compiler):
        query = Command(["pkg-config", "--cflags", "--libs", "rdmux-verbs-exp"], PKG_CONFIG)
        flags = shlex.split(run_alone(query))
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        run_alone(Command([*compiler, *strict, str(SOURCE), *flags, "-o", "user"]))
        self.assertEqual(run_alone(Command(["./user"])), "")

    def test_c_program_runs_without_the_launcher(self):
        self.check("cc")

    def test_cxx_program_does_too(self):
        self.check("c++", "-x", "c++")
