"""An installation works by itself: it has been moved, and the checkout and the build are hidden."""

import json
import os
import re
import shlex
import shutil
import unittest
from pathlib import Path

from stock.processes import Command, run_alone, run_pair

SOURCE = Path(__file__).parents[2]
BUILD = Path(shutil.which("rdmux")).parents[1]
DEMO_WRITES = 5000 * 65536  # ib_write_bw's defaults

# $1 and $2 are the folders to hide. One may lie within the other, so the build goes first.
HIDE = 'mount -t tmpfs tmpfs "$1" && mount -t tmpfs tmpfs "$2" && shift 2 && exec "$@"'


def run(*words, **environment):
    return run_alone(Command(list(map(str, words)), environment))


class Installation:
    """The promises of every kind of installation. A subclass sets `prefix`."""

    def command(self, *words, **environment):
        hidden = ["unshare", "--mount", "sh", "-c", HIDE, "sh", BUILD, SOURCE]
        path = f"{self.prefix}/bin:{os.environ['PATH']}"
        return Command(list(map(str, [*hidden, *words])), {"PATH": path, **environment})

    def output_of(self, *words, **environment):
        return run_alone(self.command(*words, **environment))

    def compile(self, source, package):
        folder = str(self.prefix / "lib/pkgconfig")
        flags = self.output_of("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=folder)
        program = Path.cwd() / f"{type(self).__name__}-{Path(source).stem}"
        source = self.prefix / "share/doc/rdmux/examples" / source
        self.output_of("cc", source, *shlex.split(flags), "-o", program)
        return program

    def bytes_sent(self, stats, front_end):
        lines = map(json.loads, stats.read_text().splitlines())
        total = sum(line["front_ends"][front_end]["bytes_sent"] for line in lines)
        stats.unlink()
        return total

    def test_the_demo_runs_through_it(self):
        stats = Path.cwd() / "demo.json"
        output = self.output_of(self.prefix / "share/rdmux/demo", RDMUX_STATS=str(stats))
        self.assertIn("rdmux works here.", output)
        self.assertGreater(self.bytes_sent(stats, "verbs"), DEMO_WRITES)

    def test_libfabric_finds_its_provider(self):
        self.assertIn("provider: rdmux", self.output_of("rdmux", "run", "fi_info", "-p", "rdmux"))

    def test_the_scif_example_builds_with_its_pc_file_and_runs(self):
        stats = Path.cwd() / "scif.json"
        host, card = (self.compile(f"scif/{name}.c", "rdmux-scif") for name in ("host", "card"))
        card = self.command(card, RDMUX_NODE="1", RDMUX_STATS=str(stats))
        printed, _ = run_pair(self.command(host), card, lambda _: True)
        count = int(re.fullmatch(r"node 1 squared (\d+) numbers\n", printed)[1])
        self.assertGreaterEqual(self.bytes_sent(stats, "scif"), 8 * count)

    def test_a_program_with_experimental_verbs_builds_with_its_pc_file_and_runs(self):
        source = shutil.copy(SOURCE / "tests/dc/header_user.c", Path.cwd())
        self.assertEqual(self.output_of(self.compile(source, "rdmux-verbs-exp")), "")

    def test_the_man_page_has_every_line_of_the_help_and_no_warning(self):
        page = self.prefix / "share/man/man1/rdmux.1"
        text = self.output_of("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page)
        self.assertNotIn("warning", text)
        entries = re.findall(r"(?m)^ +(.+)", self.output_of("rdmux", "--help"))
        self.assertIn("--fabric NAME  (RDMUX_FABRIC)", entries)
        for entry in entries:
            self.assertIn(entry, text)


class CMakeInstall(Installation, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        first = Path.cwd() / "first"
        run("cmake", "--install", BUILD, "--prefix", first)
        cls.prefix = first.rename(Path.cwd() / "moved here")


class DebianPackage(Installation, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path.cwd() / "package"
        run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
        [cls.package] = folder.glob("rdmux_*.deb")
        run("dpkg-deb", "--extract", cls.package, "unpacked")
        cls.prefix = Path.cwd() / "unpacked/usr"

    def test_it_depends_on_what_it_links_and_not_on_what_it_replaces(self):
        depends = run("dpkg-deb", "--field", self.package, "Depends").split(",")
        names = [entry.split()[0] for entry in depends]
        self.assertEqual(names, ["libc6", "libfabric1", "libgcc-s1", "libjansson4"])

    def test_every_file_has_rdmux_in_its_path_so_that_none_replaces_the_systems(self):
        root = self.prefix.parent
        files = [str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()]
        self.assertIn("usr/bin/rdmux", files)
        self.assertEqual([file for file in files if not re.match("usr/.*rdmux", file)], [])
